package cas

import (
	"encoding/hex"
	"fmt"
	"hash"
	"strconv"
	"strings"

	sha256 "github.com/minio/sha256-simd"
)

// Hash is a SHA-256 sum.
type Hash [32]byte

// Digest names a blob by its hash and its size in bytes.
type Digest struct {
	Hash Hash
	Size int64
}

var emptyDigest = Sum(nil)

// NewHasher returns the hash function behind every Hash.
func NewHasher() hash.Hash { return sha256.New() }

// Sum returns the digest of data.
func Sum(data []byte) Digest {
	return Digest{Hash: sha256.Sum256(data), Size: int64(len(data))}
}

// ParseHash reads the form that Hash.String writes.
func ParseHash(s string) (Hash, error) { return parseHash(s) }

// hexValues maps each byte to its value as a lower-case hex digit, or to 0xff.
const hexValues = "" +
	noHex + noHex + noHex + "\x00\x01\x02\x03\x04\x05\x06\x07\x08\x09\xff\xff\xff\xff\xff\xff" +
	noHex + noHex + "\xff\x0a\x0b\x0c\x0d\x0e\x0f\xff\xff\xff\xff\xff\xff\xff\xff\xff" + noHex +
	noHex + noHex + noHex + noHex + noHex + noHex + noHex + noHex

const noHex = "\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff"

// parseHash neither allocates nor branches on a digit: a server parses millions a second.
func parseHash[T string | []byte](text T) (h Hash, err error) {
	if len(text) == 2*len(h) {
		var all byte
		for i := range h {
			high, low := hexValues[text[2*i]], hexValues[text[2*i+1]]
			h[i], all = high<<4|low, all|high|low
		}
		if all < 16 {
			return h, nil
		}
	}
	return Hash{}, fmt.Errorf("invalid hash %.80q: want 64 lower-case hex digits", string(text))
}

// String returns the hash in lower-case hex.
func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// MarshalText implements encoding.TextMarshaler.
func (h Hash) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h[:]), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (h *Hash) UnmarshalText(text []byte) (err error) {
	*h, err = parseHash(text)
	return err
}

// ParseDigest reads the form that Digest.String writes.
func ParseDigest(s string) (Digest, error) {
	hashText, sizeText, _ := strings.Cut(s, "/")
	h, hashErr := ParseHash(hashText)
	size, sizeErr := strconv.ParseUint(sizeText, 10, 63)
	if hashErr != nil || sizeErr != nil {
		return Digest{}, fmt.Errorf("invalid digest %.100q: want 64 lower-case hex digits, a slash and a size in bytes", s)
	}
	return Digest{Hash: h, Size: int64(size)}, nil
}

// String returns "hex/size".
func (d Digest) String() string { return d.Hash.String() + "/" + strconv.FormatInt(d.Size, 10) }

// IsZero reports whether d is unset. The digest of the empty blob is not zero.
func (d Digest) IsZero() bool { return d == Digest{} }

// MarshalText implements encoding.TextMarshaler.
func (d Digest) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Digest) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDigest(string(text))
	return err
}
