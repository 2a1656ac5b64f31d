import pytest

from mpiwse.fabric.launcher import current_launcher


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", None),
        ("SLURM_PROCID=0 SLURM_NTASKS=8", None),
        ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=8 SLURM_STEP_ID=4294967290", None),
        ("SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=8 SLURM_STEP_ID=0", (3, 8)),
        ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 PMI_RANK=5 PMI_SIZE=8", (5, 8)),
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 PMIX_RANK=1", (1, 2)),
        ("PALS_RANKID=4", (4, None)),
    ],
)
def test_a_batch_script_is_not_a_launcher_but_its_steps_are(monkeypatch, variables, expected):
    monkeypatch.setattr("os.environ", dict(pair.split("=") for pair in variables.split()))
    launcher = current_launcher()
    assert (launcher and (launcher.rank, launcher.size)) == expected
