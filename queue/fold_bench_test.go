package queue

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"
)

// busyLog is what parties write to land 6,000 changes one by one. A backlog adds
// that many queued entries, leases, waivers and open proposals beforehand.
func busyLog(b *testing.B, backlog int) (lines []string) {
	b.Helper()
	s := NewState("")
	process := Advice{Process: json.RawMessage(`{"host":"build-07.example.org","pid":48213,"started":1798890000123}`)}
	add := func(r Record) Seq {
		r.Epoch = max(s.Epoch, 0)
		if r.Type == Grant {
			r.Expiry = r.Epoch + 3
		}
		body, _ := json.Marshal(r)
		line := fmt.Sprintf(`{"at":%d,%s`, 1798890000000+s.Seq, body[1:])
		if verdict, why := s.Apply(line); verdict != Applied {
			b.Fatal(why, line)
		}
		lines = append(lines, line)
		return s.Seq
	}
	digest := func() string { return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, s.Seq))) }
	ready := func(party string) {
		unit, head := fmt.Sprint("lane/change-", s.Seq), digest()[:40]
		add(Record{Type: Declare, Party: party, Units: []string{unit}, Initiatives: []string{}, Advice: process})
		add(Record{Type: Ready, Party: party, Unit: unit, Head: head, Priority: 5, Initiatives: []string{},
			Records: []Attempt{{digest()[:26], "lint", digest(), "pass", head}, {digest()[:26], "test", digest(), "pass", head}},
			Advice:  Advice{Process: process.Process, Ref: "refs/tollgate/heads/" + head}})
	}
	add(Record{Type: Charter, Party: "owner", Owner: "owner"})
	for i := range backlog {
		name := fmt.Sprint("spare-", i)
		ready("agent")
		add(Record{Type: Declare, Party: "agent", Units: []string{name}, Initiatives: []string{name}})
		add(Record{Type: Lease, Party: "lead", Initiative: name})
		add(Record{Type: Authorize, Party: "owner", Scope: ForWaiver, Unit: name, Head: digest()})
		add(Record{Type: Propose, Party: "lead", Roster: []string{"lead"}, Action: Set, Key: name})
	}
	for i := range 6000 {
		ready(fmt.Sprint("agent-", i%16))
		front := s.Front()
		add(Record{Type: Claim, Party: front.Party, Advice: process})
		window := add(Record{Type: Grant, Party: front.Party, Signal: front.Signal, Grantee: front.Party, Base: digest()[:40]})
		add(Record{Type: Heartbeat, Party: front.Party, Advice: Advice{Process: process.Process, Pushing: []Seq{front.Signal}}})
		add(Record{Type: Landed, Party: front.Party, Window: window, Commit: digest()[:40], Signals: []Seq{front.Signal}})
		add(Record{Type: Withdraw, Party: front.Party})
	}
	return lines
}

func BenchmarkFold(b *testing.B) {
	for _, backlog := range []int{0, 5000} {
		b.Run(fmt.Sprint("backlog=", backlog), func(b *testing.B) {
			lines := busyLog(b, backlog)
			for b.Loop() {
				s := NewState("")
				for _, line := range lines {
					s.Apply(line)
				}
			}
			b.ReportMetric(float64(b.N*len(lines))/b.Elapsed().Seconds(), "records/s")
		})
	}
}

func BenchmarkReplay(b *testing.B) {
	lines := busyLog(b, 0)
	log := strings.Join(lines, "\n")
	for b.Loop() {
		if err := Replay(strings.NewReader(log), io.Discard); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.N*len(lines))/b.Elapsed().Seconds(), "records/s")
}
