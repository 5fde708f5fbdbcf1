"""Measurements that watch training without changing it."""
