package file

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"time"

	"go.uber.org/zap"

	"github.com/exitvane/exitvane/internal/store/codec"
	"github.com/exitvane/exitvane/internal/store/monitor"
)

// openFile loads the file, if there is one, and opens it for writing.
func (b *Backend) openFile() error {
	info, err := os.Stat(b.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = nil
	case err == nil && !info.Mode().IsRegular():
		err = fmt.Errorf("%s is not a file", b.path)
	case err == nil && info.Size() > 0:
		err = b.loadFile(info)
	}
	if err == nil {
		b.file, err = openLogFile(b.path, b.environment)
	}
	b.isWritable.Store(err == nil)
	return err
}

// loadFile merges the file into the engine, and sets it aside if it is damaged.
func (b *Backend) loadFile(info fs.FileInfo) error {
	batches, err := readBatches(b.path, b.environment)
	// Merging the same file again would restore records that have been deleted since.
	isLoaded := b.loadedInfo != nil && os.SameFile(b.loadedInfo, info) && b.loadedInfo.ModTime().Equal(info.ModTime())
	if len(batches) > 0 && !isLoaded {
		startedAt := time.Now()
		liveCount, totalCount, damage := codec.ReplayLog(batches, b.engine.MergeRecords)
		if damage != nil {
			err = errors.Join(err, wrapDamage(damage))
		}
		if err == nil {
			b.loadedInfo = info
		}
		b.logBytes = codec.SumSizes(batches)
		b.liveBytes = int(float64(b.logBytes) * float64(liveCount) / float64(max(totalCount, 1)))
		b.monitor.Log.Info("state loaded", zap.String("place", b.path), zap.Int("records", liveCount), zap.Duration("took", time.Since(startedAt)))
	}
	if errors.Is(err, errDamaged) {
		return b.setFileAside(info, err)
	}
	return err
}

// setFileAside gives a damaged file a name that no other has.
func (b *Backend) setFileAside(info fs.FileInfo, cause error) error {
	stem := b.path + ".damaged-" + time.Now().UTC().Format("20060102T150405Z")
	name := stem
	for suffix := 2; ; suffix++ {
		if _, err := os.Lstat(name); err != nil {
			break
		}
		name = stem + "-" + strconv.Itoa(suffix)
	}
	err := errInUse // Another process may have replaced the file already.
	if isFileAtPath(b.path, info) {
		err = os.Rename(b.path, name)
	}
	if err != nil {
		return fmt.Errorf("%w, and cannot be set aside: %w", cause, err)
	}
	b.needsRewrite = true
	b.monitor.UpdateStatus(func(s *monitor.Status) { s.SetAside = name })
	b.monitor.Log.Error("a damaged state file was set aside; starting a new one", zap.String("set_aside", name), zap.Error(cause))
	return nil
}

func isFileAtPath(path string, file fs.FileInfo) bool {
	current, err := os.Stat(path)
	return err == nil && os.SameFile(current, file)
}
