"""For import-linter: no package imports a private module, or a private name, of another."""

import re

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output

_PRIVATE_NAME = re.compile(r"import .*\b_[A-Za-z]")


class InterfaceContract(Contract):
    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        faults = [
            f"{importer}:{detail['line_number']}: {detail['line_contents']}"
            for importer in sorted(graph.find_descendants("xfleet"))
            for imported in graph.find_modules_directly_imported_by(importer)
            if imported.startswith("xfleet") and _package(imported) != _package(importer)
            for detail in graph.get_import_details(importer=importer, imported=imported)
            if "._" in imported or _PRIVATE_NAME.search(detail["line_contents"])
            if importer != "xfleet.__main__"
        ]
        return ContractCheck(kept=not faults, metadata={"faults": faults})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for fault in check.metadata["faults"]:
            output.print_error(fault)


def _package(module: str) -> list[str]:
    return module.split(".")[:2]
