package golang

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tollgate-ci/tollgate/oracle"
)

// vetter runs "go vet".
type vetter struct{ w *workspace }

// Build implements oracle.Builder.
func (v vetter) Build(ctx context.Context, b oracle.Build) ([]oracle.Built, error) {
	return v.w.build(ctx, b, "vet", func(ctx context.Context, s *session, targets []*target) error {
		return s.vet(ctx, targets, func(string) bool { return true })
	})
}

// vetting is a finished analysis of a package.
type vetting struct {
	began    time.Time
	findings map[string][]string // lines, by analyzer
}

// verdict fails on the findings of the analyzers that count.
func (v *vetting) verdict(counts func(analyzer string) bool) oracle.Built {
	var lines []string
	for analyzer, found := range v.findings {
		if counts(analyzer) {
			lines = append(lines, found...)
		}
	}
	slices.Sort(lines)
	return oracle.Built{Failed: lines != nil, Output: []byte(strings.Join(slices.Compact(lines), ""))}
}

// vet settles targets, by what this run has found already if that still holds.
func (s *session) vet(ctx context.Context, targets []*target, counts func(analyzer string) bool) error {
	known, began := s.w.vetted.recall(targets)
	for node := range reached(slices.Collect(maps.Keys(known))...) {
		// The caller vouches for files from the start, but for listings only during this build.
		if slices.ContainsFunc(node.Dirs, func(d oracle.Dir) bool { return touched(s.w.abs(d.Path), began) }) {
			clear(known)
			break
		}
	}
	for t, v := range known {
		s.built[t] = v.verdict(counts)
	}
	targets = slices.DeleteFunc(slices.Clone(targets), func(t *target) bool { return known[t] != nil })
	return s.settle(ctx, targets, func(ctx context.Context, s *session, targets []*target) ([]byte, error) {
		return s.analyse(ctx, targets, counts)
	})
}

// analyse is one attempt. Receipts fail the command, so they alone tell what passed.
func (s *session) analyse(ctx context.Context, targets []*target, counts func(string) bool) ([]byte, error) {
	began := time.Now()
	var flags []string
	if s.w.tools.firstOn("json") != "" {
		flags = []string{"-json=false"}
	}
	out, err := s.run(ctx, "vet", targets, flags...)
	if err != nil {
		return nil, err
	}
	report := vetReport{}
	rest := append(report.read(out.stderr), report.read(out.stdout)...)
	troubled := out.code != 0 && (out.code != 1 || len(rest) > 0 || len(report) == 0)
	var again []*target
	for _, t := range targets {
		v, complete := s.collect(t.pkg, report)
		if v.began = began; complete || !troubled && s.retries[t.pkg] != "" {
			s.w.vetted.keep(t.pkg, v)
			s.built[t] = v.verdict(counts)
		} else if !troubled {
			// The go command's cache has lost a part, so it must be bypassed.
			s.retries[t.pkg], again = rand.Text(), append(again, t)
		}
	}
	if again != nil {
		return s.analyse(ctx, again, counts)
	}
	return s.restore(rest), nil
}

// vetReport is vet's JSON: by package and then by analyzer, findings or an error.
type vetReport map[string]map[string]json.RawMessage

// read adds the receipts in output, and returns all else.
func (r vetReport) read(output []byte) (rest []byte) {
	for line := range bytes.Lines(output) {
		if receipt, ok := bytes.CutPrefix(line, []byte(receiptMark+": ")); !ok || json.Unmarshal(receipt, &r) != nil {
			rest = append(rest, line...)
		}
	}
	return rest
}

// vetNote is one finding, or a remark on one.
type vetNote struct{ Posn, Message string }

// collect returns a package's findings, and whether each of its parts has a receipt.
func (s *session) collect(p *pkg, report vetReport) (v *vetting, complete bool) {
	var ids []string
	if p.HasLibrary || p.HasOwnTests {
		ids = append(ids, label(p.Path, p.Dir, p.HasOwnTests))
	}
	if p.HasExternalTests {
		ids = append(ids, label(p.Path+"_test", p.Dir, true))
	}
	if complete = !slices.ContainsFunc(ids, func(id string) bool { return report[id] == nil }); !complete {
		// Without the shim, or if its files have changed, a part goes by another name.
		for id := range report {
			if name, _, _ := strings.Cut(id, " "); name == p.Path || name == p.Path+"_test" {
				ids = append(ids, id)
			}
		}
	}
	v = &vetting{findings: map[string][]string{}}
	for _, id := range ids {
		for analyzer, result := range report[id] {
			v.findings[analyzer] = append(v.findings[analyzer], s.describe(analyzer, result)...)
		}
	}
	return v, complete
}

// describe returns a line for each finding, with its path from the checkout's root.
func (s *session) describe(analyzer string, result json.RawMessage) (lines []string) {
	var findings []struct {
		vetNote
		Related []vetNote
	}
	if json.Unmarshal(result, &findings) != nil {
		return []string{analyzer + " failed: " + string(s.restore(result)) + "\n"}
	}
	show := func(n vetNote) string {
		return strings.TrimPrefix(n.Posn, s.root+string(filepath.Separator)) + ": " + string(s.restore([]byte(n.Message))) + "\n"
	}
	for _, f := range findings {
		line := show(f.vetNote)
		for _, related := range f.Related {
			line += "\t" + show(related)
		}
		lines = append(lines, line)
	}
	return lines
}

// vettings holds what one run has found, so that the test gate need not ask again.
type vettings struct {
	mu    sync.Mutex
	byPkg map[*pkg]*vetting
}

func (vs *vettings) keep(p *pkg, v *vetting) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	vs.byPkg[p] = v
}

// recall also returns when the earliest of them began.
func (vs *vettings) recall(targets []*target) (known map[*target]*vetting, began time.Time) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	known, began = map[*target]*vetting{}, time.Now()
	for _, t := range targets {
		if v := vs.byPkg[t.pkg]; v != nil {
			if known[t] = v; v.began.Before(began) {
				began = v.began
			}
		}
	}
	return known, began
}
