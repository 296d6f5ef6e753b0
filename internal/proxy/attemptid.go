package proxy

import (
	"cmp"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/base64"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/netx"
)

// attemptRef is what an attempt id stands for.
type attemptRef struct {
	exit          exit.ID
	host, session string
	// cacheKey is set if the response may be in the cache. exit is empty if it came from there.
	cacheKey string
}

// attemptIDCodec makes attempt ids by encrypting what they stand for, so that none has
// to be remembered. An id opens only for its own user, and only in this process.
type attemptIDCodec struct {
	aead cipher.AEAD
	// replayedExits has the exit that took a tunnel over after its id had been given out.
	replayedExits *lru.Cache[string, exit.ID]
}

// maxReplayedTunnels is how many replayed tunnels are remembered, so that feedback finds the exit that carried them.
const maxReplayedTunnels = 10_000

func newAttemptIDCodec() *attemptIDCodec {
	var key [16]byte
	_, _ = rand.Read(key[:])
	// None of these can fail with such sizes.
	block, _ := aes.NewCipher(key[:])
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	moved, _ := lru.New[string, exit.ID](maxReplayedTunnels)
	return &attemptIDCodec{aead, moved}
}

func (c *attemptIDCodec) encodeID(user string, ref attemptRef) string {
	// Each step appends to one borrowed buffer, as every response gets an id.
	buf := netx.GetBuffer(smallBufferSize)
	defer netx.PutBuffer(buf)
	owner := append(buf[:0], user...)
	text := append(owner[len(owner):], string(ref.exit)+" "+ref.host+" "+ref.cacheKey+" "+ref.session...)
	sealed := c.aead.Seal(text[len(text):], nil, text, owner)
	return string(base64.RawURLEncoding.AppendEncode(sealed[len(sealed):], sealed))
}

func (c *attemptIDCodec) decodeID(user, id string) (ref attemptRef, ok bool) {
	sealed, err := base64.RawURLEncoding.Strict().DecodeString(id)
	if err != nil {
		return ref, false
	}
	text, err := c.aead.Open(nil, nil, sealed, []byte(user))
	if err != nil {
		return ref, false
	}
	parts := strings.SplitN(string(text), " ", 4)
	moved, _ := c.replayedExits.Peek(id)
	return attemptRef{cmp.Or(moved, exit.ID(parts[0])), parts[1], parts[3], parts[2]}, true
}
