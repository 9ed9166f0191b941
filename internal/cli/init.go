package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tollgate-ci/tollgate/gates"
	"github.com/tollgate-ci/tollgate/internal/config"
	"github.com/tollgate-ci/tollgate/internal/fault"
)

const exampleGate = `# gates:
#   check:
#     run: sh check.sh      # through the shell
#     each: packages/*      # a unit per match
#     timeout: 10m
`

type initDocument struct {
	File  string   `json:"file"`
	Gates []string `json:"gates"`
	Inert []string `json:"inert"`
}

func (a *app) initCommand() *cobra.Command {
	return &cobra.Command{Use: "init", Short: "Write a " + config.FileName + " that proposes which paths are inert", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			repo, err := a.repo(cmd.Context())
			if err != nil {
				return err
			}
			doc := initDocument{File: filepath.Join(repo.Root, config.FileName), Gates: []string{}, Inert: []string{}}
			rep, err := gates.Survey(cmd.Context(), gates.Options{Dir: repo.Root, Env: a.env})
			if err == nil {
				defer rep.Close()
				doc.describe(rep)
			} else if !errors.Is(err, gates.ErrNoGates) {
				return err
			}
			f, err := os.OpenFile(doc.File, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
			if errors.Is(err, fs.ErrExist) {
				return fault.Usagef("%s already exists; edit it, or move it away first", doc.File)
			} else if err != nil {
				return err
			}
			_, err = f.WriteString(doc.yaml())
			if err = errors.Join(err, f.Close()); err != nil {
				return err
			}
			return report(a, doc, fmt.Sprintf("wrote %s: %s detected, %s proposed; review it, then `tollgate run`\n",
				doc.File, count(len(doc.Gates), "gate"), count(len(doc.Inert), "inert pattern")))
		}}
}

// describe proposes what nothing is known to read. It leaves out test data, which
// a test that has yet to run may read, and groups the rest by directory and type.
func (d *initDocument) describe(rep *gates.Report) {
	for _, u := range rep.Units {
		d.Gates = append(d.Gates, u.Gate)
	}
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, "{", `\{`, "!", `\!`)
	for _, name := range rep.Unobserved {
		parts := strings.Split(literal.Replace(name), "/")
		switch ext := filepath.Ext(parts[len(parts)-1]); {
		case slices.Contains(parts, "testdata"):
		case len(parts) > 1 && ext != "":
			d.Inert = append(d.Inert, parts[0]+"/**/*"+ext)
		default:
			d.Inert = append(d.Inert, strings.Join(parts, "/"))
		}
	}
	slices.Sort(d.Inert)
	d.Gates, d.Inert = slices.Compact(d.Gates), slices.Compact(d.Inert)
}

func (d *initDocument) yaml() string {
	var text strings.Builder
	if len(d.Gates) > 0 {
		fmt.Fprintf(&text, "# Detected gates: %s. A gate here is added to them, or laid over one by name.\n", strings.Join(d.Gates, ", "))
	} else {
		text.WriteString("# No gate was detected. Add one like this:\n")
	}
	text.WriteString(exampleGate)
	if len(d.Inert) > 0 {
		text.WriteString("\n# A change to a path that no gate reads is refused, unless it is listed here.\n# No gate is known to read these. Remove any that should have a gate.\ninert:\n")
	}
	for _, glob := range d.Inert {
		fmt.Fprintf(&text, "  - %s\n", strconv.Quote(glob))
	}
	return text.String()
}
