"""Convert every ONNX model of a folder on a local Dask cluster: python convert_zoo.py ZOO OUTPUT"""

import sys
from concurrent.futures import Executor
from pathlib import Path

from dask.distributed import Client, LocalCluster

import graphferry


def convert_zoo(executor: Executor, zoo: Path, output: Path) -> int:
    """Returns how many models were refused. Any executor will do, if its workers see the same files."""
    toolkit = graphferry.Toolkit()
    futures = {
        source: executor.submit(toolkit.convert, source.absolute(), output.absolute() / f"{source.stem}.xml")
        for source in sorted(zoo.glob("*.onnx"))
    }
    refused = 0
    for source, future in futures.items():
        try:
            report = future.result()
        except graphferry.GraphferryError as error:
            print(f"{source.name}: {type(error).__name__}: {error}")
            refused += 1
        else:
            print(f"{source.name}: {report.nodes} ops, {report.nbytes} bytes")
    return refused


if __name__ == "__main__":
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        status = bool(convert_zoo(client.get_executor(), Path(sys.argv[1]), Path(sys.argv[2])))
    sys.exit(status)
