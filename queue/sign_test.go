package queue

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"strings"
	"testing"

	"github.com/tollgate-ci/tollgate/internal/keys"
)

func TestOnlyTheOwnersSignatureSpeaksForTheOwner(t *testing.T) {
	owner, forger := ed25519.NewKeyFromSeed(make([]byte, 32)), ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, 32))
	public, _ := owner.Public().(ed25519.PublicKey)
	write := func(r Record, key ed25519.PrivateKey, log string, seq Seq) string {
		body, _ := json.Marshal(r)
		if key != nil {
			body = sign(body, key, log, seq)
		}
		return Stored{At: 5, Body: body}.Line()
	}
	const log = "main#1"
	keyed := Record{Type: Charter, Party: "own", Owner: "own", Advice: Advice{OwnerKey: keys.Format(public), Log: log}}
	nudge := Record{Type: Nudge, Party: "own"}
	charter, good := write(keyed, owner, log, 1), write(nudge, owner, log, 2)
	for name, c := range map[string]struct {
		lines []string
		want  Verdict
	}{
		"signed":           {[]string{charter, good}, Applied},
		"with CRLF":        {[]string{charter + "\r", good + "\r"}, Applied},
		"another party":    {[]string{charter, write(Record{Type: Nudge, Party: "ann"}, nil, "", 0)}, Applied},
		"keyless charter":  {[]string{write(Record{Type: Charter, Party: "own", Owner: "own"}, nil, "", 0), write(nudge, nil, "", 0)}, Applied},
		"missing":          {[]string{charter, write(nudge, nil, "", 0)}, Malformed},
		"escaped name":     {[]string{charter, strings.Replace(write(nudge, nil, "", 0), "own", `\u006fwn`, 1)}, Malformed},
		"forged":           {[]string{charter, write(nudge, forger, log, 2)}, Malformed},
		"moved":            {[]string{charter, good, good}, Malformed},
		"another log":      {[]string{charter, write(nudge, owner, "main#2", 2)}, Malformed},
		"altered":          {[]string{charter, strings.Replace(good, "nudge", "claim", 1)}, Malformed},
		"member appended":  {[]string{charter, strings.TrimSuffix(good, "}") + `,"type":"claim"}`}, Malformed},
		"member prepended": {[]string{charter, `{"x":1,` + good[1:]}, Malformed},
		"unsigned charter": {[]string{write(keyed, nil, "", 0)}, Malformed},
		"forged charter":   {[]string{write(keyed, forger, log, 1)}, Malformed},
		"moved charter":    {[]string{"", charter}, Malformed},
	} {
		var out bytes.Buffer
		if err := Replay(strings.NewReader(strings.Join(c.lines, "\n")), &out); err != nil {
			t.Fatal(err)
		}
		s, verdict := NewState("main"), Verdict("")
		for i, line := range decodeLines[replayed](t, out.Bytes()) {
			data, _ := json.Marshal(s) // The key must outlive a snapshot.
			if err := json.Unmarshal(data, s); err != nil {
				t.Fatal(err)
			}
			if verdict, _ = s.Apply(c.lines[i]); verdict != line.Verdict {
				t.Errorf("%s: record %d is %s, but replays as %s", name, i+1, verdict, line.Verdict)
			}
		}
		if verdict != c.want {
			t.Errorf("%s: %s, want %s", name, verdict, c.want)
		}
	}
	if verdict, _ := NewState("release").Apply(charter); verdict != Malformed {
		t.Errorf("a charter copied to another log is %s", verdict)
	}
}
