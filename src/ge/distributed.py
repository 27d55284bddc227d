"""The groups of processes that the Hcom operators name. Under torchrun, the group of all ranks needs no setting up."""

from gecore.runtime.process_groups import WORLD, create_group, get_rank_id, get_rank_size, init

__all__ = ["WORLD", "create_group", "get_rank_id", "get_rank_size", "init"]
