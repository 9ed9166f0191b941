package golang

import (
	"bytes"
	"context"
	"path/filepath"
	"strings"

	"github.com/tollgate-ci/tollgate/oracle"
)

// vetter runs "go vet".
type vetter struct{ w *workspace }

// Build implements oracle.Builder.
func (v vetter) Build(ctx context.Context, b oracle.Build) ([]oracle.Built, error) {
	return v.w.build(ctx, b, "vet", vet)
}

func vet(ctx context.Context, s *session, targets []*target) ([]byte, error) {
	shim, err := vetShim.Argv(s.root)
	if err != nil {
		return nil, err
	}
	code, output, err := s.run(ctx, "vet", targets, "-json=false", "-toolexec="+quoted(shim))
	if err != nil {
		return nil, err
	}
	// Findings in an imported package fail the command too, so the exit code
	// alone would fail its importers.
	findings, rest := s.findings(output)
	finished := code == 0 || code == 1 && len(findings) > 0 && len(rest) == 0
	for _, t := range targets {
		if found := findings[t.pkg]; found != nil || finished {
			s.built[t] = oracle.Built{Failed: found != nil, Output: found}
		}
	}
	return rest, nil
}

// findings sorts lines of the form "FILE:LINE:COLUMN: message" by the package
// that holds the file, and returns whatever else was printed.
func (s *session) findings(output []byte) (findings map[*pkg][]byte, rest []byte) {
	findings = map[*pkg][]byte{}
	if len(output) == 0 {
		return findings, nil
	}
	owners := map[string]*pkg{}
	for _, p := range s.scope.graph.packages {
		for _, file := range p.paths(p.Files, p.TestFiles, p.Ignored) {
			owners[s.w.abs(filepath.FromSlash(file))] = p
		}
	}
	var owner *pkg
	headed := false
	for line := range strings.Lines(string(output)) {
		if headed = headed || strings.HasPrefix(line, "# "); !strings.HasPrefix(line, "\t") {
			name := strings.TrimPrefix(line, filepath.VolumeName(line))
			name, _, _ = strings.Cut(name, ":")
			owner = owners[resolve(s.w.abs(s.scope.dir+"/go.mod"), filepath.VolumeName(line)+name)]
		}
		switch {
		case owner == nil || headed:
			rest = append(rest, line...)
		case !bytes.Contains(findings[owner], []byte(line)): // A package is vetted with and without its tests.
			findings[owner] = append(findings[owner], line...)
		}
	}
	return findings, rest
}
