// Package rootonly checks the folders in which root makes jails and disks.
package rootonly

import (
	"fmt"
	"os"
	"syscall"
)

// Check refuses a folder in which someone else could plant a link for root to follow.
func Check(dirs ...string) error {
	for _, dir := range dirs {
		info, err := os.Lstat(dir)
		if err != nil {
			return err
		}
		if stat, ok := info.Sys().(*syscall.Stat_t); !ok || !info.IsDir() || stat.Uid != 0 || info.Mode()&0o022 != 0 {
			return fmt.Errorf("%s must be a real folder that only root can write; remove it, or run chown root and chmod 700 on it", dir)
		}
	}
	return nil
}
