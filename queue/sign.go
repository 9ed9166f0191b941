package queue

import (
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/tollgate-ci/tollgate/internal/keys"
)

// A signature is a record's last member. It covers the log, the position, and the
// record's own bytes between the time, which the store puts first, and itself.
const signatureMember = `,"signature":"`

func signed(log string, seq Seq, members string) []byte {
	return fmt.Appendf(nil, "tollgate landing 1\n%q\n%d\n%s", log, seq, members)
}

// signer returns the key that must sign a record and the log that it signs for,
// or no key if a name is enough.
func (s *State) signer(r *Record) (key, log string) {
	switch {
	case r.Type == Charter && s.Owner == "":
		return r.OwnerKey, r.Log
	case r.Party == s.Owner:
		return s.OwnerKey, s.Charter
	}
	return "", ""
}

func sign(body []byte, key ed25519.PrivateKey, log string, seq Seq) []byte {
	members := string(body[1 : len(body)-1])
	signature := base64.RawURLEncoding.EncodeToString(ed25519.Sign(key, signed(log, seq, members)))
	return []byte("{" + members + signatureMember + signature + `"}`)
}

// vouched reports whether the record at s.Seq has any signature that it needs.
func (s *State) vouched(line string, r *Record) bool {
	text, log := s.signer(r)
	if text == "" {
		return true
	}
	key, err := keys.Parse(text)
	members, stamped := strings.CutPrefix(strings.TrimSpace(line), fmt.Sprintf(`{"at":%d,`, r.At))
	at := strings.LastIndex(members, signatureMember)
	if err != nil || !stamped || at < 0 || s.Name != "" && !strings.HasPrefix(log, s.Name+"#") {
		return false
	}
	signature, err := base64.RawURLEncoding.DecodeString(strings.TrimSuffix(members[at+len(signatureMember):], `"}`))
	return err == nil && ed25519.Verify(key, signed(log, s.Seq, members[:at]), signature)
}
