package file

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/exitvane/exitvane/internal/store/codec"
)

// readBatches returns a file's batches, oldest first, without changing it.
func readBatches(path, environment string) (batches [][]byte, err error) {
	f, err := openDatabase(path, true)
	var errno interface{ Temporary() bool } // any system call error, on any platform
	switch {
	case errors.Is(err, bolterrors.ErrVersionMismatch):
		return nil, errors.New("the state file is in a newer bbolt format than this exitvane reads, and is left untouched")
	case errors.Is(err, errInUse), errors.Is(err, errDamaged), errors.As(err, &errno):
		return nil, err
	case err != nil:
		return nil, wrapDamage(err)
	}
	defer f.db.Close()
	err = f.recoverPanic(func() error {
		return f.db.View(func(tx *bolt.Tx) (err error) {
			if tx.Size() > f.info.Size() {
				return wrapDamage(fmt.Errorf("it is truncated at %d of %d bytes", f.info.Size(), tx.Size()))
			}
			if err := checkIntegrity(path); err != nil {
				return err
			}
			if first, _ := tx.Cursor().First(); first == nil {
				return nil // Its creator was stopped before the first commit.
			}
			if err = checkMeta(tx, environment); err == nil {
				batches, err = readLog(tx)
			}
			return err
		})
	})
	return batches, err
}

func checkMeta(tx *bolt.Tx, environment string) error {
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return wrapDamage(errors.New("it has no format version"))
	}
	version, err := strconv.Atoi(string(meta.Get(formatKey)))
	switch owner := meta.Get(environmentKey); {
	case err != nil || version < 1:
		return wrapDamage(errors.New("its format version cannot be read"))
	case version > codec.Version:
		return codec.NewVersionError(version)
	case owner == nil:
		return wrapDamage(errors.New("it names no environment"))
	case string(owner) != environment:
		return fmt.Errorf("the state file belongs to environment %q, not %q, and is left untouched; move it away", owner, environment)
	}
	return nil
}

func readLog(tx *bolt.Tx) (batches [][]byte, err error) {
	log := tx.Bucket(logBucket)
	if log == nil {
		return nil, wrapDamage(errors.New("it has no log"))
	}
	var last uint64
	err = log.ForEach(func(key, batch []byte) error {
		if len(key) != 8 || binary.BigEndian.Uint64(key) <= last || binary.BigEndian.Uint64(key) > log.Sequence() {
			return wrapDamage(errors.New("its log is out of order"))
		}
		last, batches = binary.BigEndian.Uint64(key), append(batches, bytes.Clone(batch))
		return nil
	})
	return batches, err
}
