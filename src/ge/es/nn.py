"""The same as `ge.es.all`. GE divides its operators among packages, but does not publish which goes where."""

from ge.es.all import *  # noqa: F403
