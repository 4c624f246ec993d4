"""Serves the Airflow UI with the examples until it is interrupted."""

import os
import signal
import sys
import time

from examples import STATE, example_airflow

from layoutflow.errors import LayoutflowError


def serve() -> None:
    print("Starting Airflow with the examples and their sample data ...", flush=True)
    with example_airflow(STATE, port=int(os.environ.get("PORT", "8080"))) as airflow:
        # It has no schedule of its own, and a paused DAG would miss the events that start it.
        airflow.client.unpause("traffic_report")
        print(
            f"\n  Address   {airflow.url}\n  User      admin\n  Password  {airflow.password}\n\n"
            f"Trigger a DAG, then open its Layout tab. Tables and logs are in {STATE}. Ctrl-C stops Airflow.",
            flush=True,
        )
        while True:
            airflow.check_alive()
            time.sleep(1)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        serve()
    except KeyboardInterrupt:
        print("Airflow has stopped.")
    except LayoutflowError as error:
        sys.exit(str(error))
