// Package added stores the exits that were added through the admin API, one
// replicated register for each, with their credentials encrypted.
package added

import (
	"context"
	"crypto/cipher"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/replicated"
)

// MaxExits bounds the added exits of one pool.
const MaxExits = 100_000

// ErrTooMany is the error of an Add that would exceed MaxExits.
var ErrTooMany = fmt.Errorf("a pool takes at most %d added exits; put a longer list in a file or at a URL", MaxExits)

// record is the value of a register. The JSON names are part of the state format.
type record struct {
	Scheme  exit.Scheme `json:"scheme"`
	Host    string      `json:"host"`
	Port    uint16      `json:"port"`
	Egress  netip.Addr  `json:"egress,omitzero"`
	Country string      `json:"country,omitempty"`
	ASN     uint32      `json:"asn,omitempty"`
	Cohort  string      `json:"cohort,omitempty"`
	// Login is the user and the password as a JSON array of byte strings, sealed with AES-GCM.
	Login []byte `json:"login,omitempty"`
}

// Store reads and writes the added exits of all pools.
type Store struct {
	Registers *replicated.Table
	// Storage holds the encryption key.
	Storage KeyStorage
}

func formatKeyPrefix(pool string) string { return "exit/" + pool + "/" }

// buildAssociatedData binds a login to its address, so that write access to the state cannot redirect a password.
func buildAssociatedData(x *exit.Exit) []byte { return []byte(string(x.Scheme) + "://" + x.Addr()) }

// AddExits stores all of exits or none, and returns the ids that are new. One that was added before is updated.
func (s Store) AddExits(ctx context.Context, pool string, exits []exit.Exit) (newIDs []exit.ID, err error) {
	for _, x := range exits {
		if len(s.Registers.Read(formatKeyPrefix(pool)+string(x.ID())).Value) == 0 {
			newIDs = append(newIDs, x.ID())
		}
	}
	if len(s.Registers.ListByPrefix(formatKeyPrefix(pool)))+len(newIDs) > MaxExits {
		return nil, ErrTooMany
	}
	var aead cipher.AEAD
	if slices.ContainsFunc(exits, hasLogin) {
		if aead, err = loadOrCreateCipher(ctx, s.Storage); err != nil {
			return nil, err
		}
	}
	for _, x := range exits {
		stored := record{Scheme: x.Scheme, Host: x.Host, Port: x.Port, Egress: x.Egress, Country: x.Country, ASN: x.ASN, Cohort: x.Cohort}
		if hasLogin(x) {
			login, _ := json.Marshal([2][]byte{[]byte(x.User), []byte(x.Password)}) // Neither Marshal can fail.
			stored.Login = aead.Seal(nil, nil, login, buildAssociatedData(&x))
		}
		value, _ := json.Marshal(stored)
		s.Registers.Write(formatKeyPrefix(pool)+string(x.ID()), value)
	}
	return newIDs, nil
}

func hasLogin(x exit.Exit) bool { return x.User != "" || x.Password != "" }

// RemoveExit deletes an added exit, and reports whether the pool had it.
func (s Store) RemoveExit(pool string, id exit.ID) bool {
	key := formatKeyPrefix(pool) + string(id)
	exists := len(s.Registers.Read(key).Value) > 0
	if exists {
		s.Registers.Write(key, nil)
	}
	return exists
}

// ListExits returns the pool's added exits. With an error it returns those that could be read.
func (s Store) ListExits(ctx context.Context, pool string) (exits []exit.Exit, err error) {
	getCipher := sync.OnceValues(func() (cipher.AEAD, error) { return loadCipher(ctx, s.Storage) })
	records := s.Registers.ListByPrefix(formatKeyPrefix(pool))
	var cause error
	for _, register := range records {
		if x, err := decodeExit(register.Value, getCipher); err != nil {
			cause = err
		} else {
			exits = append(exits, x)
		}
	}
	if cause != nil {
		err = fmt.Errorf("%d of %d added exits cannot be used: %w; give every node the storage of the node that added them, or add them again",
			len(records)-len(exits), len(records), cause)
	}
	return exits, err
}

func decodeExit(value []byte, getCipher func() (cipher.AEAD, error)) (exit.Exit, error) {
	var stored record
	if json.Unmarshal(value, &stored) != nil || !slices.Contains(exit.Schemes, stored.Scheme) {
		return exit.Exit{}, errors.New("a record is not that of a proxy")
	}
	x := exit.Exit{Scheme: stored.Scheme, Host: stored.Host, Port: stored.Port, Egress: stored.Egress, Country: stored.Country, ASN: stored.ASN, Cohort: stored.Cohort}
	if stored.Login == nil {
		return x, nil
	}
	aead, err := getCipher()
	if err != nil {
		return x, err
	}
	var login [2][]byte
	plaintext, err := aead.Open(nil, nil, stored.Login, buildAssociatedData(&x))
	if err != nil || json.Unmarshal(plaintext, &login) != nil {
		return x, fmt.Errorf("%s in Caddy's storage does not decrypt their passwords", keyPath)
	}
	x.User, x.Password = string(login[0]), string(login[1])
	return x, nil
}
