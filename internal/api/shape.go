package api

import (
	"fmt"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

// Proof is how a signature was shown to be a block's.
type Proof string

// The proofs.
const (
	// ProofByRetry means that another exit got a different response for the same URL.
	ProofByRetry Proof = "retry"
	// ProofByComparison means that other exits got different responses meanwhile.
	ProofByComparison Proof = "comparison"
)

// Shape is the signature of a block, with its evidence. The JSON names are part of the API and of the state format.
type Shape struct {
	ID string `json:"id"`
	outcome.Signature
	// TicketBytes is how much of Size may be TLS session tickets.
	TicketBytes int   `json:"tickets,omitempty"`
	Proof       Proof `json:"proof"`
	// StreakLength is that of the first exit. Of the baseline's Compared responses at that time, Similar had the signature too.
	StreakLength int `json:"run"`
	Compared     int `json:"compared"`
	Similar      int `json:"alike"`
	// InBaseline is set once a working exit has had the signature. It then counts only in a streak.
	InBaseline bool `json:"ordinary,omitempty"`
	// Blocks counts the responses that it has classified as blocks.
	Blocks   uint64    `json:"blocks"`
	Learned  time.Time `json:"learned"`
	LastSeen time.Time `json:"last_seen"`
	// Forgotten makes it a tombstone, so that no other node restores it.
	Forgotten time.Time `json:"forgotten,omitzero"`
	// Exits are those that it has ejected, oldest first. They are stored so that any node can release them.
	Exits []exit.ID `json:"exits,omitempty"`
}

// Describe returns the signature and its evidence as sentences.
func (s *Shape) Describe() string {
	proof := "other exits got different responses meanwhile"
	if s.Proof == ProofByRetry {
		proof = "another exit got a different response for the same URL"
	}
	return fmt.Sprintf("%s is a block: one exit got it %d times in a row, and %s. Working exits had it in %d of %d responses", s.Signature, s.StreakLength, proof, s.Similar, s.Compared)
}
