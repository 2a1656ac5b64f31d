"""From a workload and its options to a result: the checks, the steps, the checkpoints and the output."""
