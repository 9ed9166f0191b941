package gates

import (
	"fmt"
	"strings"

	"github.com/tollgate-ci/tollgate/internal/config"
	"github.com/tollgate-ci/tollgate/internal/fault"
	"github.com/tollgate-ci/tollgate/internal/term"
)

// Refusal returns, with its remedy, what kept the run from judging the change: a
// missing tool, or paths that no gate observes. It is nil if there was nothing.
func (r *Report) Refusal() error {
	for _, u := range r.Units {
		if u.MissingTool != "" {
			return fault.Usagef("gate %q calls %s, which is not on PATH; install it, or change the gate's `run` in %s", u.Gate, u.MissingTool, config.FileName)
		}
	}
	if len(r.Unobserved) == 0 {
		return nil
	}
	const shown = 20
	var list strings.Builder
	for _, path := range r.Unobserved[:min(len(r.Unobserved), shown)] {
		fmt.Fprintf(&list, "  %s\n", term.Line(path))
	}
	if more := len(r.Unobserved) - shown; more > 0 {
		fmt.Fprintf(&list, "  and %d more (`tollgate run --json` lists all)\n", more)
	}
	return fault.Refusedf("no gate observes these changed paths:\n%sAdd a gate that reads each, or list it under `inert` in %s", &list, config.FileName)
}
