package golang

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"github.com/tollgate-ci/tollgate/oracle"
)

// settle runs try until every target has a verdict. When a shared command fails,
// its output may condemn a target but never acquits one: the others run again.
func (s *session) settle(ctx context.Context, targets []*target, try attempt) error {
	if len(targets) == 0 {
		return nil
	}
	output, err := try(ctx, s, targets)
	if err != nil {
		return err
	}
	sections := splitSections(output)
	open := s.blame(targets, sections, func(t *target, sec section) bool { return sec.pkg == t.pkg.Path })
	if len(open) == len(targets) {
		open = s.blame(targets, sections, func(t *target, sec section) bool {
			dep := s.scope.graph.packages[sec.pkg]
			return dep != nil && !sec.testOnly && reaches(t.unit.Node, s.scope.graph.node(dep))
		})
	}
	switch {
	case len(open) < len(targets):
		return s.settle(ctx, open, try)
	case len(open) == 1:
		s.built[open[0]] = oracle.Built{Failed: true, Output: output}
		return nil
	}
	if err := s.settle(ctx, open[:len(open)/2], try); err != nil {
		return err
	}
	return s.settle(ctx, open[len(open)/2:], try)
}

// blame fails each unsettled target that a section is about, and returns the rest.
func (s *session) blame(targets []*target, sections []section, about func(*target, section) bool) (open []*target) {
	for _, t := range targets {
		if _, settled := s.built[t]; settled {
			continue
		}
		var output []byte
		for _, sec := range sections {
			if about(t, sec) && !bytes.Contains(output, sec.text) {
				output = append(output, sec.text...)
			}
		}
		if output == nil {
			open = append(open, t)
		} else {
			s.built[t] = oracle.Built{Failed: true, Output: output}
		}
	}
	return open
}

// section is what the go command printed under one "# package" heading.
type section struct {
	pkg      string
	testOnly bool // it is about the package's tests, which no importer sees
	text     []byte
}

func splitSections(output []byte) (sections []section) {
	inside := false
	for line := range strings.Lines(string(output)) {
		heading, isHeading := strings.CutPrefix(strings.TrimSpace(line), "# ")
		switch {
		case isHeading && strings.HasPrefix(heading, "[") && inside:
			sections[len(sections)-1].testOnly = true
		case isHeading:
			name, variant, isVariant := strings.Cut(heading, " [")
			if isVariant {
				name = strings.TrimSuffix(variant, "]")
			}
			tested := strings.TrimSuffix(strings.TrimSuffix(name, ".test"), "_test")
			sections, inside = append(sections, section{pkg: tested, testOnly: tested != name}), true
		case slices.ContainsFunc([]string{"ok  \t", "FAIL\t", "FAIL\n", "?   \t"}, func(p string) bool { return strings.HasPrefix(line, p) }):
			inside = false
		}
		if inside {
			last := &sections[len(sections)-1]
			last.text = append(last.text, line...)
		}
	}
	return sections
}

func reaches(from, to *oracle.Node) bool {
	seen := map[*oracle.Node]bool{}
	var visit func(*oracle.Node) bool
	visit = func(n *oracle.Node) bool {
		if seen[n] {
			return false
		}
		seen[n] = true
		return n == to || slices.ContainsFunc(n.Deps, visit)
	}
	return visit(from)
}
