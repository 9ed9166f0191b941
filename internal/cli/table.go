package cli

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/tollgate-ci/tollgate/internal/term"
)

// table aligns rows under a heading, or says empty if there are none.
func table(empty string, heading []string, rows [][]string) string {
	if len(rows) == 0 {
		return empty + "\n"
	}
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, cells := range append([][]string{heading}, rows...) {
		for i := range cells {
			cells[i] = term.Line(cells[i])
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	w.Flush()
	return text.String()
}
