"""XProf's answers."""

import json
import shutil


def ask(profile, tool, scratch, **parameters):
    from xprof.convert.raw_to_tool_data import xspace_to_tool_data

    copy = shutil.copyfile(profile, scratch / profile.name)  # It writes beside its input.
    options = {"use_saved_result": False, **parameters}
    return json.loads(xspace_to_tool_data([str(copy)], tool, options)[0])


def rows(table):
    table = table[0] if isinstance(table, list) else table
    names = [column["id"] for column in table["cols"]]
    return [dict(zip(names, (c["v"] for c in row["c"]), strict=False)) for row in table["rows"]]
