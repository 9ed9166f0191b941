package cli

import (
	"github.com/spf13/cobra"

	"github.com/tollgate-ci/tollgate/gates"
	"github.com/tollgate-ci/tollgate/internal/fault"
	"github.com/tollgate-ci/tollgate/ledger"
)

// jsonOutputLimit bounds each unit's output in a JSON document.
const jsonOutputLimit = 1 << 20

func (a *app) runCommand() *cobra.Command {
	var o gates.Options
	var stage string
	cmd := &cobra.Command{
		Use:   "run [GATE...]",
		Short: "Gate the checkout, executing only what has no evidence",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if stage != "" {
				if o.Stage, err = ledger.ParseStage(stage); err != nil {
					return fault.Usagef("--stage: %w", err)
				}
			}
			if o.Estimate < 0 {
				return fault.Usagef("--estimate is %d; give the number of runs that the work should take", o.Estimate)
			}
			p := a.newProgress()
			o.Dir, o.Env, o.Gates, o.Progress = a.path("."), a.env, args, p.event
			rep, err := gates.Run(cmd.Context(), o)
			if p.stop(); err != nil {
				return err
			}
			defer rep.Close()
			if a.json {
				err = writeJSON(a, a.document(rep))
			} else {
				p.summary(rep)
			}
			if err != nil {
				return err
			}
			return verdict(rep)
		},
		ValidArgsFunction: a.completeGates,
	}
	selectionFlags(cmd, &o)
	flags := cmd.Flags()
	flags.BoolVar(&o.FailFast, "fail-fast", false, "stop at the first failure")
	flags.StringVar(&o.WorkUnit, "wu", "", "name the work unit `ID` (default: the branch)")
	flags.StringVar(&stage, "stage", "", "record the run under stage `S`: prep, land or adhoc (default: prep, or adhoc if gates are named)")
	flags.IntVar(&o.Estimate, "estimate", 0, "record that the work unit should take `N` runs")
	_ = cmd.RegisterFlagCompletionFunc("stage", cobra.FixedCompletions([]string{"prep", "land", "adhoc"}, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func selectionFlags(cmd *cobra.Command, o *gates.Options) {
	cmd.Flags().BoolVar(&o.Force, "force", false, "execute every unit, whatever evidence there is")
	cmd.Flags().StringVar(&o.Base, "base", "", "measure the change against `REF` (default: the target)")
}

// verdict turns a run's outcome into an exit code, or a message with a remedy.
func verdict(rep *gates.Report) error {
	if err := rep.Refusal(); err != nil {
		return err
	}
	switch rep.Outcome {
	case ledger.Pass:
		return nil
	case ledger.Cancelled:
		return exitInterrupted
	}
	return exitFailed
}

type (
	runDocument struct {
		*gates.Report
		Units []unitDocument `json:"units"`
	}
	unitDocument struct {
		*gates.Unit
		Output string `json:"output,omitempty"`
	}
)

// document adds the output of failures, or with -v of every unit.
func (a *app) document(rep *gates.Report) runDocument {
	doc := runDocument{rep, make([]unitDocument, len(rep.Units))}
	for i, u := range rep.Units {
		if doc.Units[i].Unit = u; u.Failed() || a.verbose {
			doc.Units[i].Output = u.Output(jsonOutputLimit)
		}
	}
	return doc
}
