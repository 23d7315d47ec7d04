"""Fitting the good-parts and OK/NG models, which need no boxes."""
