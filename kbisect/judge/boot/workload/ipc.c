/* System V messages, semaphores and shared memory. */
#include <linux/msg.h>
#include <linux/sem.h>
#include <asm/shmbuf.h>

#include "check.h"

#define KEY		4242

/* <linux/shm.h> needs a C library. */
#define SHM_RDONLY	010000
#define SHM_LOCK	11
#define SHM_UNLOCK	12
#define SHM_INFO	14

struct shm_info {
	int used_ids;
	unsigned long shm_tot, shm_rss, unused[3];
};

CHECK("sysv-messages")
{
	struct { long type; char text[]; } *msg = (void *)map(2, PROT_RW, MAP_ANON, -1);
	int id = MUST(sys(msgget, KEY, IPC_CREAT | 0600)), pid;
	struct msqid64_ds st;
	struct msginfo info;

	EXPECT_EQ(sys(msgget, KEY, 0), id);
	EXPECT_EQ(sys(msgget, KEY, IPC_CREAT | IPC_EXCL), -EEXIST);
	/* The longest takes two segments. */
	for (msg->type = 3; msg->type; msg->type--) {
		fill(msg->text, 1500 * msg->type, msg->type);
		EXPECT_OK(sys(msgsnd, id, msg, 1500 * msg->type));
	}
	EXPECT_OK(sys(msgctl, id, IPC_STAT | IPC_NEW_LAYOUT, &st));
	EXPECT(st.msg_qnum == 3 && st.msg_cbytes == 9000 && st.msg_lspid == sys(getpid));
	EXPECT(st.msg_perm.key == KEY && st.msg_perm.mode == 0600);
	EXPECT_HAS(read_file("/proc/sysvipc/msg"), " 600        9000          3 ");
	MUST(sys(msgctl, 0, MSG_INFO, &info));
	EXPECT_EQ(info.msgtql, 9000);
	st.msg_qbytes = 9000;
	EXPECT_OK(sys(msgctl, id, IPC_SET | IPC_NEW_LAYOUT, &st));
	msg->type = 1;
	EXPECT_EQ(sys(msgsnd, id, msg, 1, IPC_NOWAIT), -EAGAIN);

	EXPECT_EQ(sys(msgrcv, id, msg, 10, 0), -E2BIG);
	EXPECT_EQ(sys(msgrcv, id, msg, 5000, -2), 1500);
	EXPECT_EQ(sys(msgrcv, id, msg, 5000, 2), 3000);
	EXPECT_EQ(sys(msgrcv, id, msg, 5000, 0), 4500);
	EXPECT(msg->type == 3 && filled(msg->text, 4500, 3));
	EXPECT_EQ(sys(msgrcv, id, msg, 5000, 0, IPC_NOWAIT), -ENOMSG);

	pid = SPAWN(EXPECT_EQ(sys(msgrcv, id, msg, 9, 3), 5);
		    EXPECT_EQ(sys(msgrcv, id, msg, 9, 3), -EIDRM));
	wait_until_asleep(pid);
	EXPECT_OK(sys(msgsnd, id, msg, 5));
	wait_until_asleep(pid);
	EXPECT_OK(sys(msgctl, id, IPC_RMID));
	EXPECT_EQ(wait_for(pid), EXITED(0));
	EXPECT_EQ(sys(msgget, KEY, 0), -ENOENT);
}

CHECK("sysv-semaphores")
{
	struct sembuf both[] = { { 0, -1, SEM_UNDO }, { 1, -3 } }, up = { 1, 2 };
	int id = MUST(sys(semget, KEY, 2, IPC_CREAT | 0600)), pid;
	unsigned short values[] = { 5, 2 };
	timespec brief = { 0, MSEC };
	struct semid64_ds st;

	EXPECT_EQ(sys(semget, KEY, 3, 0), -EINVAL);
	EXPECT_OK(sys(semctl, id, 0, SETALL, values));
	EXPECT_EQ(sys(semtimedop, id, both, 2, &brief), -EAGAIN);
	EXPECT_EQ(sys(semctl, id, 0, GETVAL), 5);

	/* The child's exit undoes its first operation only. */
	pid = SPAWN(EXPECT_OK(sys(semtimedop, id, both, 2));
		    EXPECT_EQ(sys(semctl, id, 0, GETVAL), 4));
	wait_until_asleep(pid);
	EXPECT_OK(sys(semtimedop, id, &up, 1));
	EXPECT_EQ(wait_for(pid), EXITED(0));
	EXPECT_OK(sys(semctl, id, 0, GETALL, values));
	EXPECT(values[0] == 5 && values[1] == 1);
	EXPECT_EQ(sys(semctl, id, 1, GETPID), pid);

	EXPECT_OK(sys(semctl, id, 1, SETVAL, 32767));
	EXPECT_EQ(sys(semtimedop, id, &up, 1), -ERANGE);
	EXPECT_OK(sys(semctl, id, 0, IPC_STAT | IPC_NEW_LAYOUT, &st));
	EXPECT_EQ(st.sem_nsems, 2);
	EXPECT_HAS(read_file("/proc/sysvipc/sem"), " 600          2 ");
	EXPECT_OK(sys(semctl, id, 0, IPC_RMID));
	EXPECT_EQ(sys(semctl, id, 0, GETVAL), -EINVAL);
}

CHECK("sysv-memory")
{
	int id = MUST(sys(shmget, KEY, 2 * PAGE, IPC_CREAT | 0600));
	char *a = (char *)MUST(sys(shmat, id)), *b = (char *)MUST(sys(shmat, id, 0, SHM_RDONLY));
	struct shmid64_ds st;
	struct shm_info info;

	a[PAGE] = 7;
	EXPECT_EQ(b[PAGE], 7);
	EXPECT_EQ(write_fault(b)->si_signo, SIGSEGV);
	EXPECT_OK(sys(shmctl, id, SHM_LOCK));
	EXPECT_OK(sys(shmctl, id, IPC_STAT | IPC_NEW_LAYOUT, &st));
	EXPECT(st.shm_segsz == 2 * PAGE && st.shm_nattch == 2 && st.shm_cpid == sys(getpid));
	EXPECT_EQ(st.shm_perm.mode, 02600);
	EXPECT_OK(sys(shmctl, id, SHM_UNLOCK));
	MUST(sys(shmctl, 0, SHM_INFO, &info));
	EXPECT(info.used_ids == 1 && info.shm_tot == 2 && info.shm_rss == 1);
	EXPECT_HAS(read_file("/proc/sysvipc/shm"), " 4242 ");

	/* The segment goes with its last user. */
	EXPECT_OK(sys(shmctl, id, IPC_RMID));
	EXPECT_OK(sys(shmdt, a));
	EXPECT_EQ(b[PAGE], 7);
	EXPECT_OK(sys(shmdt, b));
	EXPECT_EQ(sys(shmdt, b), -EINVAL);
	EXPECT_EQ(sys(shmat, id), -EINVAL);
}
