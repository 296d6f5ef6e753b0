package added

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/caddyserver/certmagic"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/replicated"
)

var (
	openExit    = exit.Exit{Scheme: exit.SOCKS5, Host: "203.0.113.1", Port: 1080, Country: "de", Cohort: "may"}
	privateExit = exit.Exit{Scheme: exit.HTTP, Host: "203.0.113.2", Port: 3128, User: "buyer", Password: "s3cret\xff:"}
)

func newFilledStore(t *testing.T) Store {
	store := Store{Registers: new(replicated.Table), Storage: &certmagic.FileStorage{Path: t.TempDir()}}
	if newIDs, err := store.AddExits(t.Context(), "main", []exit.Exit{openExit, privateExit}); err != nil || len(newIDs) != 2 {
		t.Fatalf("added %v with error %v, expected two ids", newIDs, err)
	}
	return store
}

func TestExitsRoundTripWithoutACredentialInTheRegisters(t *testing.T) {
	store := newFilledStore(t)
	if exits, err := store.ListExits(t.Context(), "main"); err != nil || !slices.Equal(exits, []exit.Exit{openExit, privateExit}) {
		t.Fatalf("listed %v with error %v", exits, err)
	}
	for _, register := range store.Registers.ExportRecords() {
		if text := register.Key + string(register.Value); strings.Contains(text, "s3cret") || strings.Contains(text, "buyer") {
			t.Errorf("a register holds a credential: %s", text)
		}
	}
	if exits, _ := store.ListExits(t.Context(), "mai"); len(exits) != 0 || store.RemoveExit("mai", openExit.ID()) {
		t.Errorf("another pool has the exits %v", exits)
	}
}

func TestNodeWithoutTheKeyUsesOnlyExitsWithoutALogin(t *testing.T) {
	store := newFilledStore(t)
	store.Storage = &certmagic.FileStorage{Path: t.TempDir()}
	exits, err := store.ListExits(t.Context(), "main")
	if !slices.Equal(exits, []exit.Exit{openExit}) || err == nil || !strings.Contains(err.Error(), keyPath) {
		t.Fatalf("listed %v with error %v, expected one exit and an error that names the key", exits, err)
	}
}

func TestEditedRecordYieldsNeitherAPasswordNorALocalExit(t *testing.T) {
	store := newFilledStore(t)
	for _, register := range store.Registers.ExportRecords() {
		edited := bytes.Replace(register.Value, []byte("203.0.113.2"), []byte("203.0.113.66"), 1)
		store.Registers.Write(register.Key, bytes.Replace(edited, []byte("socks5"), []byte("local"), 1))
	}
	if exits, err := store.ListExits(t.Context(), "main"); len(exits) != 0 || err == nil {
		t.Fatalf("listed %v with error %v, expected no exit", exits, err)
	}
}
