"""Edits a program, that is a `GraphDef` or a `MetaGraphDef`, without running it."""

from normcheck.impl.graph._feed_fetch import remove_feed_fetch_op
from normcheck.impl.graph._info import convert_dtype_to_string, get_variable_info
from normcheck.impl.graph._modes import clone_program, set_op_attr
from normcheck.impl.graph._renaming import add_vars_prefix, remove_vars_prefix, rename_var

__all__ = [
    "add_vars_prefix",
    "clone_program",
    "convert_dtype_to_string",
    "get_variable_info",
    "remove_feed_fetch_op",
    "remove_vars_prefix",
    "rename_var",
    "set_op_attr",
]
