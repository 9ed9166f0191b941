package cli

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tollgate-ci/tollgate/gates"
	"github.com/tollgate-ci/tollgate/internal/config"
	"github.com/tollgate-ci/tollgate/internal/fault"
	"github.com/tollgate-ci/tollgate/internal/term"
)

func (a *app) plan(ctx context.Context, o gates.Options) (*gates.Report, error) {
	o.Dir, o.Env = a.path("."), a.env
	rep, err := gates.Plan(ctx, o)
	if err != nil {
		return nil, err
	}
	return rep, rep.Close()
}

func (a *app) planCommand() *cobra.Command {
	var o gates.Options
	cmd := &cobra.Command{
		Use:   "plan [GATE...]",
		Short: "Show what a run would execute, and why",
		RunE: func(cmd *cobra.Command, args []string) error {
			o.Gates = args
			rep, err := a.plan(cmd.Context(), o)
			if err != nil {
				return err
			}
			var text strings.Builder
			for _, note := range rep.Notes {
				fmt.Fprintf(&text, "note: %s\n", term.Line(note))
			}
			for _, u := range rep.Units {
				if u.Source == gates.Executed || a.verbose {
					fmt.Fprintf(&text, "%-5s %s: %s\n", verb(u), term.Line(u.ID()), term.Line(u.Reason))
					if u.Chain != nil {
						fmt.Fprintf(&text, "      %s\n", chain(u))
					}
				}
			}
			fmt.Fprintf(&text, "%d to run, %d to reuse; %s\n", rep.Summary.Executed, rep.Summary.Reused, count(rep.Changed, "changed path"))
			if err := rep.Refusal(); err != nil {
				fmt.Fprintf(&text, "So far %s\n", err)
			}
			return report(a, rep, text.String())
		},
		ValidArgsFunction: a.completeGates,
	}
	selectionFlags(cmd, &o)
	return cmd
}

func verb(u *gates.Unit) string {
	if u.Source == gates.Reused {
		return "reuse"
	}
	return "run"
}

func (a *app) explainCommand() *cobra.Command {
	var o gates.Options
	cmd := &cobra.Command{
		Use:     "explain UNIT",
		Short:   "Show why a unit is selected, and what caused its miss",
		Long:    "Show why a unit is selected, and which file or variable caused its miss.\nUNIT is GATE:PATH, or a gate or a path alone for all of its units.",
		Example: "  tollgate explain test:internal/lex",
		Args:    cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			rep, err := a.plan(cmd.Context(), o)
			if err != nil {
				return err
			}
			if rep.Units, err = named(rep.Units, strings.Join(args, ":")); err != nil {
				return err
			}
			var text strings.Builder
			for _, u := range rep.Units {
				explain(&text, u)
			}
			return report(a, rep, text.String())
		},
		ValidArgsFunction: a.completeUnits,
	}
	selectionFlags(cmd, &o)
	return cmd
}

// named returns the units that an argument means.
func named(units []*gates.Unit, arg string) ([]*gates.Unit, error) {
	var ids []string
	units = slices.DeleteFunc(units, func(u *gates.Unit) bool {
		ids = append(ids, u.ID())
		name, ofGate := strings.CutPrefix(arg, u.Gate+":")
		return arg != u.Gate && path.Clean(arg) != u.Name && (!ofGate || path.Clean(name) != u.Name)
	})
	if len(units) == 0 {
		return nil, fault.Usagef("there is no unit %q; the nearest is %s, and `tollgate plan -v` lists them all", arg, config.Nearest(arg, ids))
	}
	return units, nil
}

func explain(text *strings.Builder, u *gates.Unit) {
	fmt.Fprintf(text, "%s: would %s\n", term.Line(u.ID()), verb(u))
	if u.Chain != nil {
		fmt.Fprintf(text, "  reached: %s\n", chain(u))
	} else {
		text.WriteString("  reached: by no changed path\n")
	}
	for _, cause := range u.Causes {
		fmt.Fprintf(text, "  miss: %s\n", term.Line(cause))
	}
	if u.Source == gates.Reused {
		fmt.Fprintf(text, "  evidence: %s, in attempt %s\n", term.Line(u.Reason), term.Line(u.Attempt))
	}
}

func (a *app) completeGates(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return a.complete(cmd.Context(), func(u *gates.Unit) string { return u.Gate })
}

func (a *app) completeUnits(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return a.complete(cmd.Context(), (*gates.Unit).ID)
}

func (a *app) complete(ctx context.Context, word func(*gates.Unit) string) (words []string, _ cobra.ShellCompDirective) {
	if rep, err := a.plan(ctx, gates.Options{Force: true}); err == nil {
		for _, u := range rep.Units {
			words = append(words, word(u))
		}
	}
	return slices.Compact(words), cobra.ShellCompDirectiveNoFileComp
}
