package file

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/exitvane/exitvane/internal/store/codec"
)

// A state file has two buckets. Every later format must keep meta/format,
// by which this release knows to leave the file unchanged.
var (
	metaBucket     = []byte("meta")
	formatKey      = []byte("format")
	environmentKey = []byte("environment")
	// logBucket holds batches under increasing big-endian numbers.
	logBucket = []byte("log")
)

// lockTimeout is enough for a process that only reads the file. If one keeps the lock, opening is retried later.
const lockTimeout = 200 * time.Millisecond

var (
	errDamaged = errors.New("the state file is damaged")
	errInUse   = errors.New("the state file is in use by another process; stop that one, or give each its own state directory")
)

func wrapDamage(cause error) error { return fmt.Errorf("%w: %w", errDamaged, cause) }

// JoinPath returns the path of an environment's state file in directory.
func JoinPath(directory, environment string) string {
	return filepath.Join(directory, codec.EscapeName(environment)+".db")
}

// logFile is an open state file. Batches are only appended: a key
// for each pair would cost a page write for each pair that changes.
type logFile struct {
	db   *bolt.DB
	file *os.File
	info fs.FileInfo
	// lastNumber is the number of the newest batch.
	lastNumber  uint64
	hasPanicked bool
}

func openDatabase(path string, readOnly bool) (*logFile, error) {
	f := &logFile{}
	options := &bolt.Options{ReadOnly: readOnly, Timeout: lockTimeout, NoStatistics: true}
	options.OpenFile = func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
		f.file, err = os.OpenFile(name, flag, mode)
		return f.file, err
	}
	err := f.recoverPanic(func() (err error) {
		if f.db, err = bolt.Open(path, 0o600, options); err == nil {
			f.info, err = f.file.Stat()
		}
		return err
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		err = errInUse
	}
	if err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

// recoverPanic converts bbolt's panic or memory fault on a bad page into an error.
// After checkIntegrity, only damage to an open file can cause one.
func (f *logFile) recoverPanic(operation func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if value := recover(); value != nil {
			f.hasPanicked, err = true, wrapDamage(fmt.Errorf("bbolt panicked: %v", value))
		}
	}()
	return operation()
}

// openLogFile opens for writing a file that readBatches has accepted, or creates one.
func openLogFile(path, environment string) (*logFile, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	before, err := os.Lstat(path)
	isNew := errors.Is(err, fs.ErrNotExist) || err == nil && before.Size() == 0
	f, err := openDatabase(path, false)
	if err != nil {
		if isNew && !errors.Is(err, errInUse) {
			_ = os.Remove(path) // A new file that a full disk has truncated would count as damaged.
		}
		return nil, err
	}
	f.db.AllocSize = 1 << 20 // The default grows the file 16 MB at a time.
	// A restored backup may have a wider mode. Not every file system has modes.
	_ = f.file.Chmod(0o600)
	if err := f.runUpdate(func(tx *bolt.Tx) error { return f.ensureBuckets(tx, environment) }); err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

func (f *logFile) ensureBuckets(tx *bolt.Tx, environment string) error {
	if log := tx.Bucket(logBucket); log != nil {
		f.lastNumber = log.Sequence()
		return checkMeta(tx, environment) // The lock has been released since readBatches.
	}
	meta, err := tx.CreateBucket(metaBucket)
	if err != nil {
		return err
	}
	_, err = tx.CreateBucket(logBucket)
	return errors.Join(err, meta.Put(formatKey, []byte(strconv.Itoa(codec.Version))), meta.Put(environmentKey, []byte(environment)))
}

func (f *logFile) runUpdate(change func(*bolt.Tx) error) error {
	return f.recoverPanic(func() error { return f.db.Update(change) })
}

func encodeLogKey(number uint64) []byte { return binary.BigEndian.AppendUint64(nil, number) }

// appendBatches writes all batches to the disk or none, and returns their numbers.
func (f *logFile) appendBatches(batches [][]byte) (numbers []uint64, err error) {
	if len(batches) == 0 {
		return nil, nil
	}
	number := f.lastNumber
	err = f.runUpdate(func(tx *bolt.Tx) (err error) {
		log := tx.Bucket(logBucket)
		log.FillPercent = 1
		for _, batch := range batches {
			number++
			numbers, err = append(numbers, number), errors.Join(err, log.Put(encodeLogKey(number), batch))
		}
		return errors.Join(err, log.SetSequence(number))
	})
	if err != nil {
		return nil, err
	}
	f.lastNumber = number
	return numbers, nil
}

func (f *logFile) deleteBatches(matches func(number uint64) bool) error {
	return f.runUpdate(func(tx *bolt.Tx) error {
		log := tx.Bucket(logBucket)
		var numbers []uint64 // A cursor skips keys if they are deleted during the iteration.
		err := log.ForEach(func(key, _ []byte) error {
			numbers = append(numbers, binary.BigEndian.Uint64(key))
			return nil
		})
		for _, number := range numbers {
			if matches(number) {
				err = errors.Join(err, log.Delete(encodeLogKey(number)))
			}
		}
		return err
	})
}

// close has nothing to flush. After a panic bbolt may still hold its locks, on which its Close would deadlock.
func (f *logFile) close() {
	if f.db == nil || f.hasPanicked {
		f.file.Close()
	} else {
		f.db.Close()
	}
}
