"""Handouts: folders of images that go to a labelling tool, and the labels that come back.

Only `answers` needs validation's libraries. The writers work in the small install.
"""
