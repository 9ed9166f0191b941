package golang

import (
	"bytes"
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tollgate-ci/tollgate/internal/fault"
	"github.com/tollgate-ci/tollgate/internal/paths"
	"github.com/tollgate-ci/tollgate/oracle"
)

// maxArgBytes keeps a command line inside the smallest platform's limit.
const maxArgBytes = 30_000

// formatter checks files with the toolchain's own gofmt.
type formatter struct {
	w     *workspace
	gofmt string
}

// formatGate has a unit for each directory of Go files, whatever their build
// constraints. Files that git ignores, and submodules, are not ours to format.
func (w *workspace) formatGate() oracle.Gate {
	goroot := w.tools.env["GOROOT"]
	if len(w.scopes) > 0 {
		goroot = w.scopes[0].graph.goroot
	}
	f := formatter{w, program(goroot, "bin", "gofmt")}
	tool := &oracle.Node{Name: "gofmt", Files: []string{f.gofmt}}
	gate := oracle.Gate{Name: gateFormat, Builder: f}
	for _, dir := range slices.Sorted(maps.Keys(w.sources)) {
		if !slices.ContainsFunc(w.Submodules, func(sub string) bool { return paths.Within(sub, dir) }) {
			gate.Units = append(gate.Units, &oracle.Unit{Name: dir, Node: &oracle.Node{Name: dir, Files: w.sources[dir], Deps: []*oracle.Node{tool}}})
		}
	}
	return gate
}

// Build implements oracle.Builder.
func (f formatter) Build(ctx context.Context, b oracle.Build) ([]oracle.Built, error) {
	built := make([]oracle.Built, len(b.Units))
	var files []string
	for _, u := range b.Units {
		files = append(files, u.Node.Files...)
	}
	complaints, err := f.run(ctx, b.Host, "-l", files)
	if err != nil || len(complaints) == 0 {
		return built, err
	}
	// A unit passes only on a silent gofmt, so ask again without the suspects.
	var rest []*oracle.Unit
	var at []int
	for i, u := range b.Units {
		named := slices.ContainsFunc(u.Node.Files, func(file string) bool { return bytes.Contains(complaints, []byte(argument(file))) })
		if !named && len(b.Units) > 1 {
			rest, at = append(rest, u), append(at, i)
			continue
		}
		if built[i].Output, err = f.run(ctx, b.Host, "-d", u.Node.Files); err != nil {
			return nil, err
		}
		if built[i].Failed = len(built[i].Output) > 0; built[i].Failed {
			built[i].Output = append(built[i].Output, "To fix the formatting: gofmt -w "+argument(u.Name)+"\n"...)
		}
	}
	if len(rest) == len(b.Units) {
		return nil, fault.Refusedf("gofmt failed: %s", bytes.TrimSpace(complaints))
	}
	b.Units = rest
	again, err := f.Build(ctx, b)
	for i := range again {
		built[at[i]] = again[i]
	}
	return built, err
}

// argument keeps a name from being taken for a flag.
func argument(name string) string {
	return filepath.FromSlash(strings.TrimSuffix("./"+name, "/."))
}

// run returns all that gofmt had to say, which is nothing only if all is well.
func (f formatter) run(ctx context.Context, host oracle.Host, flag string, files []string) ([]byte, error) {
	var out bytes.Buffer
	for len(files) > 0 {
		argv := []string{f.gofmt, "-e", flag}
		for size := 0; len(files) > 0 && size < maxArgBytes; files = files[1:] {
			argv, size = append(argv, argument(files[0])), size+len(files[0])+3
		}
		code, err := host.Run(ctx, oracle.Command{Argv: argv, Dir: f.w.Root, Env: []string{toolGC}}, &out, &out)
		if err != nil {
			return nil, err
		}
		if code != 0 && out.Len() == 0 {
			out.WriteString("gofmt ended without a word\n")
		}
	}
	return out.Bytes(), nil
}
