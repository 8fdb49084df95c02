"""Bringing what earlier releases stored to today's form. Each module is called where that data is opened.

A migration may import whatever its caller may, so this package has no place of its own among the layers.
"""
