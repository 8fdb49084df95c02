"""The editor that `fedlv review` opens: a thin server over a results folder's store, and its page."""
