#pragma once

#define EPOLLIN  0x01
#define EPOLLOUT 0x04
#define EPOLLHUP 0x10
