"""Pairs as Arrow columns: conversion, hashing, sorting, grouping, aggregation and rendering.

Each function gives exactly what the same operation gives on Python objects, or returns None, and
the caller then takes the object path. These modules import NumPy and Arrow, which takes as long as
a small job, so other packages import them only on first use.
"""
