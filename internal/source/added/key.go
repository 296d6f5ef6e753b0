package added

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
)

// keyPath is where the AES-256 key lies in Caddy's storage.
const (
	keyPath = "exitvane/exits.key"
	keySize = 32
)

// KeyStorage is the part of Caddy's storage that holds the key.
type KeyStorage interface {
	Load(ctx context.Context, path string) ([]byte, error)
	Store(ctx context.Context, path string, value []byte) error
	Lock(ctx context.Context, name string) error
	Unlock(ctx context.Context, name string) error
}

// loadCipher reads the key. Its error wraps fs.ErrNotExist if storage has none.
func loadCipher(ctx context.Context, storage KeyStorage) (cipher.AEAD, error) {
	key, err := storage.Load(ctx, keyPath)
	if err != nil {
		return nil, fmt.Errorf("reading %s from Caddy's storage: %w", keyPath, err)
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, fmt.Errorf("%s in Caddy's storage is damaged: %w", keyPath, err)
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// loadOrCreateCipher creates a missing key under storage's lock, so that nodes which share storage get one key.
func loadOrCreateCipher(ctx context.Context, storage KeyStorage) (cipher.AEAD, error) {
	if aead, err := loadCipher(ctx, storage); !errors.Is(err, fs.ErrNotExist) {
		return aead, err
	}
	if err := storage.Lock(ctx, keyPath); err != nil {
		return nil, fmt.Errorf("locking %s in Caddy's storage: %w", keyPath, err)
	}
	defer func() { _ = storage.Unlock(context.WithoutCancel(ctx), keyPath) }() // A stale lock expires.
	if aead, err := loadCipher(ctx, storage); !errors.Is(err, fs.ErrNotExist) {
		return aead, err
	}
	key := make([]byte, keySize)
	_, _ = rand.Read(key) // It never fails.
	if err := storage.Store(ctx, keyPath, key); err != nil {
		return nil, fmt.Errorf("writing %s to Caddy's storage: %w", keyPath, err)
	}
	return loadCipher(ctx, storage)
}
