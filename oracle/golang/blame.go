package golang

import (
	"bytes"
	"context"
	"regexp"
	"slices"
	"strings"
	"sync"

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
	sections := slices.DeleteFunc(s.scope.graph.splitSections(output), func(sec section) bool { return !sec.fatal })
	open := s.blame(targets, sections, func(t *target, sec section) bool { return sec.pkg == t.pkg.Path })
	if len(open) == len(targets) {
		open = s.blame(targets, sections, func(t *target, sec section) bool {
			dep := s.scope.graph.packages[sec.pkg]
			return dep != nil && !sec.testOnly && reached(t)[s.scope.graph.node(dep)]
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
	fatal    bool // it holds an error in a Go file, and not only a C compiler's warnings
	text     []byte
}

var placePattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\.go:\d+(:\d+)?: (warning: |note: )?`) })

func (g *graph) splitSections(output []byte) (sections []section) {
	inside := false
	for line := range strings.Lines(string(output)) {
		heading, isHeading := strings.CutPrefix(strings.TrimSpace(line), "# ")
		switch {
		case isHeading && strings.HasPrefix(heading, "[") && inside:
			// "# [p]" follows the heading of p's external tests.
			last := &sections[len(sections)-1]
			last.pkg, last.testOnly = strings.TrimSuffix(strings.Trim(heading, "[]"), ".test"), true
			if g.packages[last.pkg] == nil {
				last.pkg = strings.TrimSuffix(last.pkg, "_test")
			}
		case isHeading:
			name, variant, isVariant := strings.Cut(heading, " [")
			if isVariant {
				name = strings.TrimSuffix(variant, "]")
			}
			tested := name
			if isVariant || g.packages[name] == nil {
				tested = strings.TrimSuffix(name, ".test")
			}
			if g.packages[tested] == nil {
				tested = strings.TrimSuffix(tested, "_test")
			}
			sections, inside = append(sections, section{pkg: tested, testOnly: tested != name}), true
		case slices.ContainsFunc([]string{"ok  \t", "FAIL\t", "FAIL\n", "?   \t"}, func(p string) bool { return strings.HasPrefix(line, p) }):
			inside = false
		}
		if inside {
			last := &sections[len(sections)-1]
			match := placePattern().FindStringSubmatch(line)
			last.text, last.fatal = append(last.text, line...), last.fatal || match != nil && match[2] == ""
		}
	}
	return sections
}

// reached returns every node that targets are made from.
func reached(targets ...*target) map[*oracle.Node]bool {
	seen := map[*oracle.Node]bool{}
	var visit func(*oracle.Node)
	visit = func(n *oracle.Node) {
		if !seen[n] {
			seen[n] = true
			for _, dep := range n.Deps {
				visit(dep)
			}
		}
	}
	for _, t := range targets {
		visit(t.unit.Node)
	}
	return seen
}
