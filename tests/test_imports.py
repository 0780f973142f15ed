"""import-linter keeps the packages apart. This looks at single modules."""

from graphlib import TopologicalSorter

import grimp


def test_no_module_imports_itself_by_any_way_round():
    graph = grimp.build_graph("zmr", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules)
