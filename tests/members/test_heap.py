from types import SimpleNamespace

from fairseq_ensemble.members.stacked import heap


def test_a_loop_releases_memory_at_most_once_a_second(monkeypatch):
    clock, released = SimpleNamespace(now=0.0), []
    monkeypatch.setattr(heap, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(heap, "_last_release", 0.0)
    monkeypatch.setattr(heap, "release_freed_memory", lambda: released.append(clock.now))
    for clock.now in (0.5, 1.5, 2.0, 2.4, 2.6, 2.7):
        heap.keep_heap_small()
    assert released == [1.5, 2.6]
