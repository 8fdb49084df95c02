"""Moved to data/cohort_summary.py."""

from fedlv.data.cohort_summary import CohortSummary, Equipment

Cohort, Scanner = CohortSummary, Equipment
