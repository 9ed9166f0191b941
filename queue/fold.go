package queue

import "slices"

// Verdict is what the fold makes of a record.
type Verdict string

// The verdicts, in the order in which they are tried.
const (
	Malformed  Verdict = "malformed"
	Unanchored Verdict = "unanchored"
	Invalid    Verdict = "invalid"
	Applied    Verdict = "applied"
)

// Apply folds in the log's next line. Unless the verdict is Applied, it also says why.
func (s *State) Apply(line string) (Verdict, string) {
	s.Seq++
	var r Record
	verdict, why := s.verdict(line, &r)
	if verdict == Malformed {
		return verdict, why
	}
	s.At = r.At
	before, fromGrantee := s.Window, s.isGrantee(r.Party)
	if verdict == Applied {
		s.effect(&r)
	}
	// A grantee cannot run its own clock.
	if r.Type.Closing() && (!fromGrantee || s.Window != before) {
		s.Epoch++
	}
	if c := s.Custodian; c != nil && c.Party == r.Party {
		if c.Shown = s.Seq; c.Claim == s.Seq {
			c.Since, c.Seen = s.Epoch, s.Epoch
		}
	}
	if w := s.Window; w != nil && s.Epoch > w.Expiry {
		s.Window, s.Entry(w.Signal).Expired = nil, true
	}
	return verdict, why
}

// judge is verdict for a record that has yet to be appended. Only such a one is
// held to MaxRecord: every reader must agree on whatever is in the log.
func (s *State) judge(line string, r *Record) (Verdict, string) {
	if len(line) > MaxRecord {
		return Malformed, "it is larger than 1 MiB"
	}
	return s.verdict(line, r)
}

// verdict judges the record at s.Seq, and changes nothing.
func (s *State) verdict(line string, r *Record) (Verdict, string) {
	if why := s.parser.parse(line, r); why != "" {
		return Malformed, why
	}
	if !s.vouched(line, r) {
		return Malformed, "it lacks the owner's signature"
	}
	if why := s.unanchored(r); why != "" {
		return Unanchored, why
	}
	if why := s.broken(r); why != "" {
		return Invalid, why
	}
	return Applied, ""
}

func (s *State) unanchored(r *Record) string {
	if max(r.Authorization, r.Signal, r.Window, r.Replaces, r.Proposal) >= s.Seq || len(r.Signals) > 0 && slices.Max(r.Signals) >= s.Seq {
		return "it refers to a record that does not come before it"
	}
	undeclared := func(initiative string) bool {
		_, declared := s.Leases[initiative]
		return initiative != "" && !declared
	}
	switch {
	case r.Type == Declare:
	case r.Unit != "" && s.Units[r.Unit] == nil:
		return "its unit is not declared"
	case undeclared(r.Initiative) || slices.ContainsFunc(r.Initiatives, undeclared):
		return "an initiative is not declared"
	}
	return ""
}
