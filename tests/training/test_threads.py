from threadpoolctl import threadpool_info, threadpool_limits

from asr.nnet.devices import cpu_tuned


def numpy_threads():
    pools = threadpool_info()
    return {pool["num_threads"] for pool in pools if pool.get("threading_layer") == "pthreads"}


def test_numpy_does_not_compete_with_torch_for_cores():
    with threadpool_limits(2, user_api="blas"):
        before = numpy_threads()
        with cpu_tuned(2):
            assert numpy_threads() <= {1}
        assert numpy_threads() == before
