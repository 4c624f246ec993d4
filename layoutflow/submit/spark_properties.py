"""The properties file of a job: our defaults, the site's, what the job needs, and the pipeline's own settings."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from layoutflow.submit.spark_install import spark_home

_LIST_SEPARATORS = {
    **dict.fromkeys(("spark.files", "spark.jars", "spark.submit.pyFiles", "spark.sql.extensions"), ","),
    "spark.driver.extraClassPath": os.pathsep,
}


def properties_text(defaults: Mapping[str, str], needed: Mapping[str, str], own: Mapping[str, str]) -> str:
    """Later settings win, except that lists of files and extensions add up."""
    site = _site_defaults()
    conf = {key: value for key, value in needed.items() if value} | dict(own)
    for key in conf.keys() & _LIST_SEPARATORS.keys():
        of_site = re.findall(rf"^[ \t]*{re.escape(key)}[ \t=:]+(.*?)\s*$", site, re.MULTILINE)[-1:]
        conf[key] = _LIST_SEPARATORS[key].join(filter(None, [needed.get(key), *of_site, own.get(key)]))
    return _lines(defaults) + site + _lines(conf)


def _site_defaults() -> str:
    """The text of spark-defaults.conf, which spark-submit skips when it is given a properties file."""
    path = Path(os.environ.get("SPARK_CONF_DIR") or spark_home() / "conf") / "spark-defaults.conf"
    return path.read_text(encoding="utf-8") + "\n" if path.exists() else ""


def _lines(conf: Mapping[str, str]) -> str:
    def escaped(text: str) -> str:
        return text.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")

    return "".join(f"{escaped(key)}={escaped(value)}\n" for key, value in conf.items())
