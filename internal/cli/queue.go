package cli

import (
	"bufio"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tollgate-ci/tollgate/internal/land"
	"github.com/tollgate-ci/tollgate/internal/term"
	"github.com/tollgate-ci/tollgate/queue"
)

func (a *app) queueCommand() *cobra.Command {
	commands := []*cobra.Command{a.queueStatus(), a.queueLog(), a.queueReplay(), a.queueRecover()}
	return group("queue", "Read and govern the landing queue", slices.Concat(commands, a.decisionCommands(), a.plumbingCommands())...)
}

func (a *app) queueStatus() *cobra.Command {
	return a.onQueue(&cobra.Command{Use: "status", Short: "Show the queue, its window and its open decisions", Args: cobra.NoArgs},
		func(_ context.Context, s *land.Session, _ []string) (err error) {
			s.Survey(func(o land.Overview) { err = report(a, o, describeQueue(o)) })
			return err
		})
}

func describeQueue(d land.Overview) string {
	var text strings.Builder
	say := func(format string, args ...any) { fmt.Fprintln(&text, term.Line(fmt.Sprintf(format, args...))) }
	say("%s: record %d, epoch %d; you are %s", d.Target, d.Seq, d.Epoch, d.Party)
	if d.Owner != "" {
		say("owner: %s", d.Owner)
	}
	if why := d.Halted(); why != "" {
		say("halted: %s", why)
	}
	if d.Custodian != nil {
		say("custodian: %s", d.Custodian.Party)
	}
	if w := d.Window; w != nil {
		say("window %d: %s, for signal %d, through epoch %d", w.ID, w.Grantee, w.Signal, w.Expiry)
	}
	for _, name := range slices.Sorted(maps.Keys(d.Leases)) {
		if holder := d.Leases[name]; holder != "" {
			say("lease: %s holds %s", holder, name)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(d.Proposals)) {
		say("proposal %d: %s", id, describeProposal(d.Proposals[id]))
	}
	for _, key := range slices.Sorted(maps.Keys(d.Settings)) {
		say("setting: %s = %s", key, d.Settings[key])
	}
	for _, exit := range d.Exits {
		say("recent: signal %d, %s, %s", exit.Signal, exit.Unit, exit.Fate)
	}
	var rows [][]string
	for _, e := range d.Entries {
		rows = append(rows, []string{fmt.Sprint(e.Signal), e.Unit, e.Party, fmt.Sprint(e.Priority), e.Head[:12], d.Place(e.Signal)})
	}
	return text.String() + table("nothing is queued", []string{"SIGNAL", "UNIT", "PARTY", "PRIORITY", "HEAD", "STATE"}, rows)
}

func describeProposal(p *queue.Proposal) string {
	what, awaited := string(p.Action), slices.Clone(p.Silent)
	switch p.Action {
	case queue.SetSpan:
		what += fmt.Sprint(" ", p.Span)
	case queue.PutFront:
		what += fmt.Sprint(" ", p.Signal)
	case queue.Set:
		what += " " + p.Key + " = " + p.Value
	}
	if p.NeedsOwner {
		awaited = append(awaited, "the owner")
	}
	return what + ", awaiting " + strings.Join(awaited, " and ")
}

func (a *app) queueLog() *cobra.Command {
	return a.onLog(&cobra.Command{Use: "log", Short: "Write every record as a line of JSON", Args: cobra.NoArgs},
		func(ctx context.Context, s *land.Session, _ []string) error {
			a.reported = true
			a.progress.stop()
			out := bufio.NewWriter(a.stdout)
			defer out.Flush()
			for at := (queue.Position{}); ; {
				records, err := s.Log.Read(ctx, at, 0)
				if err != nil || len(records) == 0 {
					return land.Explain(err)
				}
				for _, r := range records {
					at = r.Position
					fmt.Fprintln(out, r.Line())
				}
			}
		})
}

func (a *app) queueReplay() *cobra.Command {
	return &cobra.Command{Use: "replay FILE", Short: "Fold a log of JSON lines (- is standard input), and print the state after each", Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			f, err := a.open(args[0])
			if err != nil {
				return err
			}
			defer f.Close()
			a.reported = true
			return queue.Replay(f, a.stdout)
		}}
}

type recoverDocument struct {
	Records queue.Seq `json:"records"`
	Archive string    `json:"archive,omitempty"`
}

func (a *app) queueRecover() *cobra.Command {
	cmd := &cobra.Command{Use: "recover", Short: "Carry on after the log has lost records", Args: cobra.NoArgs}
	restart := cmd.Flags().Bool("restart", false, "set the log aside for every party, and start an empty one")
	return a.onLog(cmd, func(ctx context.Context, s *land.Session, _ []string) error {
		archive, err := s.Recover(ctx, *restart)
		if err != nil {
			return err
		}
		doc := recoverDocument{s.Client.Position().Seq, archive}
		text := fmt.Sprintf("carrying on from record %d; repeat any landing, lease, freeze or `queue init` that is missing\n", doc.Records)
		if archive != "" {
			text += "the old log is kept as " + term.Line(archive) + "\n"
		}
		return report(a, doc, text)
	})
}
