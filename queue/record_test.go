package queue

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestEveryRecordSurvivesARoundTrip(t *testing.T) {
	head, names := strings.Repeat("a", 40), []string{"é", `<"b">`}
	attempts := []Attempt{{"id", "test", strings.Repeat("0", 64), "pass", head}}
	for _, want := range []Record{
		{Type: Charter, Owner: "o"}, {Type: Charter, Owner: "o", Span: 4, Advice: Advice{OwnerKey: "k", Log: "l"}},
		{Type: Declare, Units: names, Advice: Advice{Leaving: true}}, {Type: Declare, Initiatives: names},
		{Type: Lease, Initiative: "i"}, {Type: Unlease, Initiative: "i"},
		{Type: Ready, Unit: "u", Head: head, Records: attempts},
		{Type: Ready, Epoch: 3, Unit: "u", Head: head, Priority: 9, Initiatives: names, Records: attempts, Authorization: 2,
			Advice: Advice{Ref: "r", Detached: true, Process: json.RawMessage(`{"pid":1}`)}},
		{Type: Accept, Signal: 1}, {Type: Reject, Signal: 1, Reason: "no\n"},
		{Type: Retire, Signal: 1, Reason: "failed", Advice: Advice{Detail: json.RawMessage(`[1]`)}},
		{Type: Grant, Signal: 1, Grantee: "g", Base: head, Expiry: 3},
		{Type: Heartbeat, Advice: Advice{Pushing: []Seq{}}}, {Type: Heartbeat, Epoch: 2, Advice: Advice{Pushing: []Seq{2, 1}}},
		{Type: Return, Window: 1, Advice: Advice{Batch: 2}}, {Type: Revoke, Window: 1},
		{Type: Landed, Window: 1, Commit: head, Signals: []Seq{2, 1}},
		{Type: Claim}, {Type: Claim, Replaces: 1}, {Type: Withdraw}, {Type: Nudge},
		{Type: Propose, Action: Freeze}, {Type: Propose, Action: Unfreeze, Roster: names}, {Type: Propose, Action: SetSpan, Span: 2},
		{Type: Propose, Action: PutFront, Signal: 1}, {Type: Propose, Action: Set, Key: "k"}, {Type: Propose, Action: Set, Key: "k", Value: "3"},
		{Type: Assent, Proposal: 1}, {Type: Dissent, Proposal: 1},
		{Type: Authorize, Scope: ForWaiver, Unit: "u", Head: head}, {Type: Authorize, Scope: ForOverride, Initiative: "i"},
		{Type: Authorize, Scope: ForProposal, Proposal: 1},
	} {
		want.At, want.Party = 7, "ann"
		body, err := json.Marshal(want)
		if err != nil {
			t.Fatal(err)
		}
		var got Record
		if lack := new(parser).parse(Stored{At: 7, Body: body}.Line(), &got); lack != "" || !cmp.Equal(want, got) {
			t.Errorf("%s: %s\n%s", body, lack, cmp.Diff(want, got))
		}
	}
}

func TestIllFormedAdviceIsDropped(t *testing.T) {
	deep := strings.Repeat("[", 20000) + strings.Repeat("]", 20000)
	for _, member := range []string{`"process":null`, `"detail":` + deep, `"pushing":null`, `"pushing":[1,"x"]`, `"batch":"2"`, `"batch":-1`, `"ref":1`, `"leaving":1`} {
		var r Record
		if lack := new(parser).parse(`{"at":0,"type":"nudge","party":"a","epoch":0,`+member+"}", &r); lack != "" || !cmp.Equal(r.Advice, Advice{}) {
			t.Errorf("%.40s: %q, %.80v", member, lack, r.Advice)
		}
	}
}

func TestSizeLimitsAppendingButNotReading(t *testing.T) {
	line := `{"at":0,"type":"nudge","party":"a","epoch":0,"x":["` + strings.Repeat("x", MaxRecord) + `",` + strings.Repeat("[", 50000) + strings.Repeat("]", 50001) + "}"
	var out bytes.Buffer
	if err := Replay(strings.NewReader("\ufeff"+line+"\r\n"+line), &out); err != nil || strings.Count(out.String(), `"applied"`) != 2 {
		t.Errorf("replay: %v\n%s", err, &out)
	}
	if verdict, _ := NewState("").judge(line, &Record{}); verdict != Malformed {
		t.Errorf("a client would append it as %s", verdict)
	}
}
