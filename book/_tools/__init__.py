"""Executing the chapters and building the site."""
