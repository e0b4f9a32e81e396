"""A contract for `lint-imports`. Its own `protected` would need a contract for each package, and miss a new one."""

from importlinter import Contract, ContractCheck, output


class OnlyThroughInit(Contract):
    """A module may be imported only from within the package that holds it."""

    def check(self, graph, verbose):
        breaches = [
            f"{importer} -> {module}"
            for module in sorted(graph.modules)
            for importer in sorted(graph.find_modules_that_directly_import(module))
            if "." in module and not f"{importer}.".startswith(module.rpartition(".")[0] + ".")
        ]
        return ContractCheck(kept=not breaches, metadata={"breaches": breaches})

    def render_broken_contract(self, check):
        for breach in check.metadata["breaches"]:
            output.print_error(breach, bold=False)
