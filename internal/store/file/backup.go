package file

import (
	"io"
	"os"

	bolt "go.etcd.io/bbolt"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/store/codec"
)

// WriteBackup writes a complete state file, made from memory, to w. Copying the open file would hold
// a transaction for as long as w takes, during which bbolt cannot grow the file, so pins would wait.
func WriteBackup(w io.Writer, environment string, e *engine.Engine) error {
	directory, err := os.MkdirTemp("", "exitvane-backup-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(directory)
	f, err := openLogFile(JoinPath(directory, environment), environment)
	if err != nil {
		return err
	}
	defer f.close()
	f.db.NoSync = true // The file is read back at once and then deleted.
	for batches, err := range codec.ExportState(e) {
		if err == nil {
			_, err = f.appendBatches(batches)
		}
		if err != nil {
			return err
		}
	}
	return f.db.View(func(tx *bolt.Tx) error {
		_, err := tx.WriteTo(w)
		return err
	})
}
