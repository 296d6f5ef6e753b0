package file

import (
	"errors"
	"slices"
	"time"

	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/store/codec"
)

var errFileGone = errors.New("the state file was removed or replaced while in use")

func (b *Backend) saveChanges() {
	r := codec.DrainChanges(b.engine)
	codec.ClearDeltas(&r)
	pins := codec.TakeUncommitted(&r)
	r.Sessions = append(r.Sessions, pins...)
	b.saveRecords(r)
	for _, pin := range pins {
		b.engine.CommitPin(pin)
	}
}

func (b *Backend) saveRecords(r engine.Records) {
	if b.file == nil {
		return
	}
	if _, err := b.appendBatches(codec.EncodeRecords(r)); err != nil {
		b.handleError(err)
	} else if !b.needsRewrite {
		b.monitor.RecordRecovery()
	}
}

// appendBatches writes the result of an encoding, and returns the batches' numbers.
func (b *Backend) appendBatches(batches [][]byte, encodingError error) ([]uint64, error) {
	if encodingError != nil {
		return nil, encodingError
	}
	if !isFileAtPath(b.path, b.file.info) {
		return nil, errFileGone
	}
	numbers, err := b.file.appendBatches(batches)
	if len(numbers) > 0 {
		b.logBytes += codec.SumSizes(batches)
		b.monitor.RecordSave()
	}
	b.isWritable.Store(true) // A stall has ended.
	return numbers, err
}

// maintainLog reopens the file and rewrites its log, if either is due.
func (b *Backend) maintainLog() {
	if b.file == nil {
		b.tryWithBackoff(b.openFile)
	}
	if b.file != nil && (b.needsRewrite || b.logBytes > 2*b.liveBytes+codec.SlackBytes) {
		b.tryWithBackoff(b.rewriteLog)
	}
}

// tryWithBackoff limits a costly job that keeps failing to a tenth of the time.
func (b *Backend) tryWithBackoff(job func() error) {
	startedAt, errorCount := time.Now(), b.errorCount
	if err := job(); err != nil {
		b.handleError(err)
	}
	if b.errorCount > errorCount {
		b.retryAt = time.Now().Add(min(9*time.Since(startedAt), 30*time.Second))
	}
}

// rewriteLog appends the whole state and then deletes all earlier batches, so the log is always
// complete. It serves requests between steps, and is abandoned if one of their writes fails.
func (b *Backend) rewriteLog() error {
	if err := b.file.deleteBatches(func(number uint64) bool { return slices.Contains(b.orphans, number) }); err != nil {
		return err
	}
	b.orphans = nil
	lastOldNumber, errorCount, size := b.file.lastNumber, b.errorCount, 0
	for batches, err := range codec.ExportState(b.engine) {
		numbers, err := b.appendBatches(batches, err)
		if err != nil {
			return err
		}
		b.orphans, size = append(b.orphans, numbers...), size+codec.SumSizes(batches)
		select {
		case first := <-b.requests:
			b.serveRequests(first)
		case <-b.ticker.C:
			b.saveChanges()
		case <-b.stop:
			if !b.needsRewrite {
				return nil // Compaction is optional, and must not delay a shutdown.
			}
		default:
		}
		if b.errorCount > errorCount {
			return nil
		}
	}
	// A pin that the export omitted as uncommitted may be in the old batches only.
	if b.saveChanges(); b.errorCount > errorCount {
		return nil
	}
	b.orphans = nil // A deletion that fails may still have happened.
	if err := b.file.deleteBatches(func(number uint64) bool { return number <= lastOldNumber }); err != nil {
		return err
	}
	b.needsRewrite, b.logBytes, b.liveBytes = false, size, size
	b.monitor.RecordRecovery()
	return nil
}

func (b *Backend) handleError(err error) {
	b.needsRewrite = true
	b.errorCount++
	isDamaged := errors.Is(err, errDamaged)
	if file := b.file; file != nil && (isDamaged || errors.Is(err, errFileGone) || errors.Is(err, bolterrors.ErrInvalidMapping)) {
		if b.closeFile(); isDamaged {
			err = errors.Join(err, b.setFileAside(file.info, err))
		}
	}
	b.monitor.RecordFailure(err)
}

func (b *Backend) closeFile() {
	if b.isWritable.Store(false); b.file != nil {
		b.file.close()
	}
	b.file, b.orphans = nil, nil
}
