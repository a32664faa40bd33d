"""The table that stands for a whole report."""

from histlike.infer.measure.gather import ReportResult
from histlike.present.page.headlines import headlines
from histlike.present.table import Table
from histlike.present.tabulate import layout
from histlike.workspace.presentation import Presentation


@layout.register
def _report(result: ReportResult) -> list[Table]:
    return [Table("Result", ("", "value", "definition"), list(headlines(result, Presentation())))]
