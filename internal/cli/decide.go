package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tollgate-ci/tollgate/internal/config"
	"github.com/tollgate-ci/tollgate/internal/fault"
	"github.com/tollgate-ci/tollgate/internal/land"
	"github.com/tollgate-ci/tollgate/internal/term"
	"github.com/tollgate-ci/tollgate/queue"
)

// recordDocument reports an appended record. Pending is a proposal that it left open.
type recordDocument struct {
	Outcome string          `json:"outcome"`
	Seq     queue.Seq       `json:"seq"`
	Pending *queue.Proposal `json:"pending,omitempty"`
}

// send appends a record, and says so.
func (a *app) send(ctx context.Context, s *land.Session, r *queue.Record) error {
	id, err := s.Send(ctx, func(*queue.State) *queue.Record { return r })
	return a.sent(s, id, r.Proposal, err)
}

func (a *app) sent(s *land.Session, id, proposal queue.Seq, err error) error {
	if err != nil {
		return err
	}
	doc, text := recordDocument{Outcome: "applied", Seq: id}, fmt.Sprintf("applied as record %d\n", id)
	s.Client.View(func(state *queue.State) {
		if p := state.Proposals[proposal]; p != nil {
			doc.Outcome, doc.Pending, text = "pending", new(*p), fmt.Sprintf("proposal %d: %s\n", proposal, term.Line(describeProposal(p)))
		}
	})
	return report(a, doc, text)
}

func parseID(word string) (queue.Seq, error) {
	id, err := strconv.ParseInt(word, 10, 64)
	if err != nil || id < 1 {
		return 0, fault.Usagef("%q is not a record's number; see `tollgate queue status`", word)
	}
	return queue.Seq(id), nil
}

// verb returns a command under queue that takes from least to most arguments.
func (a *app) verb(use, short string, least, most int, act queueAction) *cobra.Command {
	return a.onQueue(&cobra.Command{Use: use, Short: short, Args: cobra.RangeArgs(least, most)}, act)
}

func (a *app) decisionCommands() []*cobra.Command {
	lease := func(kind queue.Type) queueAction {
		return func(ctx context.Context, s *land.Session, args []string) error {
			if err := declare(ctx, s, []string{}, args); err != nil {
				return err
			}
			return a.send(ctx, s, &queue.Record{Type: kind, Initiative: args[0]})
		}
	}
	vote := func(r queue.Record) queueAction {
		return func(ctx context.Context, s *land.Session, args []string) (err error) {
			if r.Proposal, err = parseID(args[0]); err != nil {
				return err
			}
			return a.send(ctx, s, &r)
		}
	}
	judge := func(r *queue.Record) queueAction {
		return func(ctx context.Context, s *land.Session, args []string) error {
			e, err := s.Find(ctx, args[0])
			if err != nil {
				return err
			}
			id, err := s.Judge(ctx, e, r)
			return a.sent(s, id, 0, err)
		}
	}
	rejection := &queue.Record{Type: queue.Reject}
	reject := a.verb("reject ENTRY --reason WHY", "Remove an entry, as a holder of one of its initiatives or as custodian", 1, 1, judge(rejection))
	reject.Flags().StringVar(&rejection.Reason, "reason", "", "tell its party `WHY`")
	reject.PreRunE = func(*cobra.Command, []string) error {
		if rejection.Reason == "" {
			return fault.Usagef("a rejection needs a reason; give it with --reason")
		}
		return nil
	}

	freeze := a.verb("freeze", "Propose to stop all grants", 0, 0, a.propose(queue.Freeze))
	unfreeze := a.verb("unfreeze", "Propose to allow grants again", 0, 0, a.propose(queue.Unfreeze))
	return []*cobra.Command{
		a.queueInit(),
		a.verb("lease INITIATIVE", "Take the lease on an initiative", 1, 1, lease(queue.Lease)),
		a.verb("unlease INITIATIVE", "Give up a lease", 1, 1, lease(queue.Unlease)),
		a.verb("accept ENTRY", "Accept an entry, as a holder of one of its initiatives", 1, 1, judge(&queue.Record{Type: queue.Accept})),
		reject,
		a.verb("withdraw [ENTRY]", "Take your own entry out of the queue", 0, 1, a.withdraw),
		freeze, unfreeze,
		group("propose", "Propose a decision to the lease holders",
			a.verb("freeze", freeze.Short, 0, 0, a.propose(queue.Freeze)),
			a.verb("unfreeze", unfreeze.Short, 0, 0, a.propose(queue.Unfreeze)),
			a.verb("span N", "Propose how many epochs a window lasts, from 2 to 10", 1, 1, a.propose(queue.SetSpan)),
			a.verb("front ENTRY", "Propose to put an entry first", 1, 1, a.propose(queue.PutFront)),
			a.verb("setting KEY VALUE", "Propose a setting for the whole fleet", 2, 2, a.propose(queue.Set))),
		a.verb("assent PROPOSAL", "Assent to a proposal", 1, 1, vote(queue.Record{Type: queue.Assent})),
		a.verb("dissent PROPOSAL", "Drop a proposal", 1, 1, vote(queue.Record{Type: queue.Dissent})),
		group("authorize", "Decide as the owner",
			a.verb("waiver UNIT HEAD", "Let one head be judged by its own gates, or skip one", 2, 2, a.waive),
			a.verb("override INITIATIVE", "Free a lease", 1, 1, func(ctx context.Context, s *land.Session, args []string) error {
				return a.send(ctx, s, &queue.Record{Type: queue.Authorize, Scope: queue.ForOverride, Initiative: args[0]})
			}),
			a.verb("proposal PROPOSAL", "Consent to a proposal", 1, 1, vote(queue.Record{Type: queue.Authorize, Scope: queue.ForProposal}))),
	}
}

// declare declares those of the names that the log lacks.
func declare(ctx context.Context, s *land.Session, units, initiatives []string) error {
	_, err := s.Send(ctx, func(state *queue.State) *queue.Record {
		if slices.ContainsFunc(units, func(u string) bool { return state.Units[u] == nil }) ||
			slices.ContainsFunc(initiatives, func(i string) bool { _, known := state.Leases[i]; return !known }) {
			return &queue.Record{Type: queue.Declare, Units: units, Initiatives: initiatives}
		}
		return nil
	})
	return err
}

func (a *app) queueInit() *cobra.Command {
	var span int64
	cmd := a.verb("init", "Write the charter: you become the owner, and this host's key signs for you", 0, 0,
		func(ctx context.Context, s *land.Session, _ []string) error {
			id, err := s.Send(ctx, func(*queue.State) *queue.Record {
				return &queue.Record{Type: queue.Charter, Owner: s.Client.Party(), Span: span}
			})
			if err != nil {
				return err
			}
			return report(a, recordDocument{Outcome: "applied", Seq: id}, fmt.Sprintf("the owner of %s's queue is %s\n", term.Line(s.Target.String()), term.Line(s.Client.Party())))
		})
	cmd.Flags().Int64Var(&span, "span", 0, "let a window last `N` epochs, from 2 to 10 (default 3)")
	return cmd
}

func (a *app) withdraw(ctx context.Context, s *land.Session, args []string) error {
	e, err := s.Find(ctx, strings.Join(args, ""))
	if err != nil {
		return err
	}
	rep, err := s.Withdraw(ctx, e)
	if err != nil {
		return err
	} else if rep.Outcome == land.Landed {
		return cmp.Or(report(a, rep, "too late; "+describeLanding(rep)), error(exitFailed))
	}
	rep.Outcome, rep.Why = "withdrawn", nil
	return report(a, rep, "withdrawn: "+term.Line(rep.Unit)+" is not queued, and did not land\n")
}

func (a *app) propose(action queue.Action) queueAction {
	return func(ctx context.Context, s *land.Session, args []string) (err error) {
		r := &queue.Record{Type: queue.Propose, Action: action}
		switch action {
		case queue.SetSpan:
			r.Span, _ = strconv.ParseInt(args[0], 10, 64) // The fold refuses what is out of range.
		case queue.PutFront:
			var e queue.Entry
			e, err = s.Find(ctx, args[0])
			r.Signal = e.Signal
		case queue.Set:
			r.Key, r.Value, err = args[0], args[1], config.CheckSetting(args[0], args[1])
		}
		if err != nil {
			return err
		}
		id, err := s.Send(ctx, func(state *queue.State) *queue.Record { r.Roster = state.Roster(); return r })
		if err == nil {
			// The owner need not be asked to consent to its own proposal.
			_, err = s.Send(ctx, func(state *queue.State) *queue.Record {
				if p := state.Proposals[id]; p == nil || !p.NeedsOwner || state.Owner != s.Client.Party() {
					return nil
				}
				return &queue.Record{Type: queue.Authorize, Scope: queue.ForProposal, Proposal: id}
			})
		}
		return a.sent(s, id, id, err)
	}
}

func (a *app) waive(ctx context.Context, s *land.Session, args []string) error {
	// The head may be on another host, and is then given in full.
	head, err := s.Repo.Shell().Find(ctx, "rev-parse", "-q", "--verify", "--end-of-options", args[1]+"^{commit}")
	if err = cmp.Or(err, declare(ctx, s, args[:1], []string{})); err != nil {
		return err
	}
	return a.send(ctx, s, &queue.Record{Type: queue.Authorize, Scope: queue.ForWaiver, Unit: args[0], Head: cmp.Or(head, args[1])})
}
