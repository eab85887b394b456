package daemon

import systemd "github.com/coreos/go-systemd/v22/daemon"

type notice string

const (
	notifyReady    notice = systemd.SdNotifyReady
	notifyStopping notice = systemd.SdNotifyStopping
)

// notify does nothing unless systemd has started the daemon with Type=notify.
func (d *daemon) notify(n notice) {
	if _, err := systemd.SdNotify(false, string(n)); err != nil {
		d.Log.WithError(err).Warn("systemd cannot be told how the daemon is")
	}
}
