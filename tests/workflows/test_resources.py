from bids_wmclass.workflows.resources import _cgroup_memory_limits, granted_cpus, granted_memory_gb


def test_slurm_grants_are_the_default_budget(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "512")
    assert (granted_cpus(), granted_memory_gb()) == (1, 0.5)


def test_a_limit_on_a_higher_cgroup_counts(tmp_path):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/memory.max").write_text("1000\n")
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "cgroup").write_text("0::/job/step\n")
    assert _cgroup_memory_limits(tmp_path / "cgroup", tmp_path) == [1000]
